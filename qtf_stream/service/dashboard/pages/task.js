// One place or task: its value, its history and forecast, and the claims behind one row.

import { explanation } from "../charts/explanation.js";
import { history } from "../charts/history.js";
import { address, linkWith } from "../lib/address.js";
import { offerDownload } from "../lib/csv.js";
import { byId, html, show, span } from "../lib/dom.js";
import {
  count,
  estimate,
  interval,
  moment,
  percent,
  period,
  plural,
  spreadOf,
} from "../lib/format.js";
import * as parts from "../panels/parts.js";
import { freshness } from "../panels/tasks.js";

const page = byId("task");
parts.addTimeControls(page);

export const request = () => ["dashboard/task", { task: address().task, ...parts.timeQuery() }];

export function draw(answer, status) {
  const { task } = address();
  const { row, rows, since, until } = answer;
  const title = html(
    "h2",
    {},
    html("bdi", {}, answer.name),
    answer.name !== task && span("note", task),
  );
  const none = html("p", {}, "There is no value for ", html("q", {}, task), since ? " then." : ".");
  show(page.querySelector(".headline"), title, row ? headline(answer, status) : none);
  parts.showTimeControls(page, answer);
  show(page.querySelector("figure"), rows && history(answer, status.options, parts.widthOf(page)));
  const rest = page.querySelector(".rest");
  rest.hidden = !row;
  show(rest, row && [why(answer), explanation(row, answer.why)]);
  const all = since
    ? ["truths", { task, since, until, sort: "window_start" }]
    : ["claims", { task }];
  offerDownload(page, all[0], all);
}

function headline({ row, now, capacity }, { options, now: clock }) {
  const isNow = now && now.window_start === row.window_start;
  const state = isNow ? now.state : row.claims ? "fresh" : "filled";
  const when = options.window
    ? ` in ${period(row)}, ${row.final ? "final" : "still open"}`
    : row.final && ", final";
  const more = row.needed > 0 ? `, about ${plural(row.needed, "more claim")} needed` : "";
  const lines = [
    spreadOf(row) && `Probably ${interval(row)} (${percent(options.level)} interval)`,
    capacity && `${percent(row.truth / capacity)} of its capacity of ${count(capacity)}`,
    row.forecast != null && forecast(row, options),
  ];
  const notes = [
    [`From ${plural(row.claims, "claim")}`, when],
    isNow && state !== "fresh" && freshness(now, Date.parse(clock)),
    options.target_width != null && `Target width ${options.target_width}${more}`,
  ];
  return [
    span(`value ${state}`, estimate(row)),
    html(
      "div",
      { "data-key": "lines" },
      lines.map((line) => line && html("p", {}, line)),
    ),
    html(
      "div",
      { "data-key": "notes" },
      html("p", {}, parts.stateTag({ state }), " ", parts.doneTag(row)),
      notes.map((line) => line && html("p", { class: "note" }, line)),
    ),
  ];
}

function forecast({ forecast: truth, forecast_lower: lower, forecast_upper: upper }, { horizon }) {
  const ahead = { truth, lower, upper };
  return `Forecast ${estimate(ahead)} (${interval(ahead)}) for ${horizon} later`;
}

function why({ row, since, earlier, later }) {
  const step = (name, window) =>
    html(
      "a",
      {
        class: "step",
        href: linkWith({ window: window ?? address().window }),
        "aria-disabled": !window,
      },
      name,
    );
  const when = row.window_start ? ` at ${moment(row.window_start)}` : "";
  return html(
    "div",
    { class: "why", "data-key": "why" },
    html(
      "h3",
      {},
      `Why ${estimate(row)}${when}? `,
      span("note", "Each claim is corrected, then weighed"),
    ),
    since && [step("Earlier", earlier), step("Later", later)],
  );
}
