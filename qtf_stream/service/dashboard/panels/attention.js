// Lists what needs attention: full places, silent ones and flagged sources, or a crowd's progress.

import { linkTo } from "../lib/address.js";
import { byId, html, show, span } from "../lib/dom.js";
import { count, moment, percent, plural } from "../lib/format.js";
import { empty, flagTag, named, stateTag } from "./parts.js";

export function showAttention(answer, { options }) {
  const { full, silent, flagged, progress } = answer;
  const fullRow = (row) => {
    const now = `${percent(row.share)} full`;
    const soon =
      row.forecast_share != null && `, ${percent(row.forecast_share)} in ${options.horizon}`;
    return item({ task: row.task }, row.name, stateTag(row), now, soon);
  };
  const silentRow = (row) =>
    item({ task: row.task }, row.name, null, row.heard ? `since ${moment(row.heard)}` : "for long");
  const flaggedRow = ({ worker, flag, flagged_since: since }) =>
    item({ worker }, worker, flagTag(flag), since && `since ${moment(since)}`);
  show(
    byId("attention"),
    progress && !options.window && showProgress(progress, options),
    answer.has_capacities &&
      card("Nearly full, now or soon", full, fullRow, { show: "full", sort: "-share" }),
    options.window && card("Gone silent", silent, silentRow, { show: "silent" }),
    card("Sources flagged now", flagged, flaggedRow, { worker_flag: "any" }),
  );
}

function card(title, { total, rows }, toItem, filter) {
  const all = html("a", { class: "link note", href: linkTo(filter) }, `See all ${count(total)}`);
  return html(
    "section",
    { class: "panel", "data-key": title, tabindex: -1 },
    html(
      "h2",
      {},
      title,
      span(total ? "tag warn" : "tag good", count(total)),
      total > rows.length && all,
    ),
    html("ul", {}, total ? rows.map(toItem) : empty("li", "None.")),
  );
}

const item = (link, name, tag, ...words) =>
  html(
    "li",
    { "data-key": linkTo(link) },
    html(
      "a",
      { class: "row", href: linkTo(link) },
      span("name", named(name), tag),
      span("note", words),
    ),
  );

function showProgress({ total, done, needed, out_of_reach: hopeless }, { target_width: width }) {
  const never = `${plural(hopeless, "task")} cannot get there by more answers alone.`;
  return html(
    "section",
    { class: "panel", id: "progress", "data-key": "progress" },
    html("h2", {}, "Progress", span("note", `to an interval no wider than ${width}`)),
    html("progress", { max: total || 1, value: done, "aria-label": "Tasks that are done" }),
    html("p", {}, `${count(done)} of ${plural(total, "task")} done.`),
    needed > 0 && html("p", {}, `About ${plural(needed, "more answer")} needed.`),
    hopeless > 0 && html("p", { class: "note" }, never),
  );
}
