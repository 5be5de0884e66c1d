// Lists the places, or the tasks if there are no windows, each with its current value.

import { bar, dot, strip } from "../charts/marks.js";
import { across, extent } from "../charts/scales.js";
import { address, linkTo } from "../lib/address.js";
import { byId, html, show, span } from "../lib/dom.js";
import { ago, estimate, interval, percent, plural } from "../lib/format.js";
import { doneTag, named, showList, stateTag } from "./parts.js";

const panel = byId("tasks");

export function showTasks({ tasks: { rows, total }, has_capacities: canFill }, { options, now }) {
  const about = span("note", `Estimate and ${percent(options.level)} interval`);
  show(byId("tasks-title"), options.window ? "Places " : "Tasks ", about);
  const hasTarget = options.target_width != null;
  const offered = {
    full: canFill,
    "-share": canFill,
    silent: options.window,
    done: hasTarget,
    undone: hasTarget,
  };
  for (const option of panel.querySelectorAll("option")) {
    option.hidden = option.disabled = option.value in offered && !offered[option.value];
  }
  const bounds = options.bounds?.filter(Number.isFinite) ?? [];
  const x = across(extent([...bounds, ...rows.flatMap((row) => [row.lower, row.upper])]));
  const items = rows.map((row) => item(row, x, Date.parse(now)));
  const isFiltered = address().search || address().show;
  const whenNone = isFiltered
    ? "Nothing matches."
    : "No claims yet. Values appear here as they arrive.";
  showList(panel, items, whenNone, { total, limit: 10, name: "offset" });
}

/** A value is no fresher than its last claims, however lately it was published. */
export function freshness(row, now) {
  const time = Date.parse(row.heard ?? row.updated);
  const age = time > 0 && ago((now - time) / 1000);
  if (!row.claims) return age ? `last heard ${age}` : "silent";
  return age ? `${plural(row.claims, "claim")} · ${age}` : plural(row.claims, "claim");
}

function item(row, shared, now) {
  // A place with a capacity is drawn from empty to full.
  const x = row.share > 0 ? across([0, row.truth / row.share]) : shared;
  const link = html(
    "a",
    { class: `row ${row.state}`, href: linkTo({ task: row.task }) },
    span("name", named(row.name), stateTag(row) || doneTag(row)),
    span("value", estimate(row), row.share != null && span("note", ` · ${percent(row.share)}`)),
    span("interval note", interval(row)),
    span("about note", freshness(row, now)),
    strip(
      bar("track", "0%", "100%"),
      bar("range", x(row.lower), x(row.upper)),
      dot("estimate", x(row.truth)),
    ),
  );
  return html("li", { "data-key": row.task }, link);
}
