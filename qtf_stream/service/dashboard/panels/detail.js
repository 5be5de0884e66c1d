// Shows the chosen place or task: its value, its history, and the claims behind it.

import { explanation, MAX_CLAIMS } from "../charts/explanation.js";
import { chart, period, startOf } from "../charts/history.js";
import { bar, doneTag, dot, strip } from "../charts/marks.js";
import { get } from "../lib/api.js";
import { byId, html, show, span } from "../lib/dom.js";
import { count, estimate, interval, number, percent, plural, spreadOf } from "../lib/format.js";
import { linkTo, selection } from "../lib/selection.js";
import { replaceRow } from "./tasks.js";

const [WINDOWS, DOTS] = [60, 1000];
const panel = byId("detail");

export async function refreshDetail({ options }) {
  const { task, start } = selection();
  if (task == null) return showOnly("A value will be explained here, claim by claim.");
  const rows = await historyOf(task, start, options.window);
  const row = start && options.window ? rows.find((r) => startOf(r) === start) : rows.at(-1);
  if (!row) return showOnly("There is no value for ", html("q", {}, task), start ? " then." : ".");
  // These two wait for the engine, which may be busy. The value is worth showing without them.
  const [dots, why] = await Promise.all(
    [
      options.window && get("claims", { task, since: rows[0].window_start, limit: DOTS }),
      get("explanation", { task, window_start: row.window_start, limit: MAX_CLAIMS }),
    ].map((answer) => answer?.catch(() => null)),
  );
  const shown = why?.row ?? row;
  replaceRow(shown);
  const how = span("note", "Each claim is corrected, then weighed");
  const title = html("h3", {}, `Why ${estimate(shown)}? `, how);
  const buttons = options.window && steps(rows, row, start);
  show(
    panel,
    headline(shown, options),
    options.window &&
      html("figure", {}, chart(rows, dots?.rows ?? [], row, chartWidth()), legend(dots, options)),
    html("div", { class: "why", "data-key": "why" }, title, buttons),
    explanation(why),
  );
}

/** Fetch the newest windows, oldest first, or those around the chosen one if it is older. */
async function historyOf(task, start, windowed) {
  const query = { task, sort: windowed && "-window_start", limit: WINDOWS };
  let { rows } = await get("truths", query);
  if (windowed && start && rows.length === WINDOWS && startOf(rows.at(-1)) >= start) {
    const since = new Date(start).toISOString();
    const later = await get("truths", { task, since, sort: "window_start", limit: WINDOWS / 2 });
    ({ rows } = await get("truths", { ...query, until: later.rows.at(-1).window_end }));
  }
  return rows.toReversed();
}

const chartWidth = () => panel.clientWidth - 2 * parseFloat(getComputedStyle(panel).paddingLeft);
const showOnly = (...words) => show(panel, html("p", { class: "empty" }, words));

function headline(row, options) {
  const when = options.window && `${period(row)}, ${row.final ? "final" : "still open"}`;
  const range = `Probably ${interval(row)} (${percent(options.level)} interval)`;
  const width = options.target_width;
  const wanted = typeof width === "number" ? number(width) : width;
  const more = row.needed > 0 ? `, about ${plural(row.needed, "more claim")} needed` : "";
  const target = width != null && span("note", `target width ${wanted}${more}`);
  return html(
    "div",
    { class: "headline" },
    html("h2", { class: "name" }, html("bdi", {}, row.task), doneTag(row), target),
    span("value", estimate(row)),
    html(
      "div",
      {},
      spreadOf(row) && html("p", {}, range),
      html("p", { class: "note" }, `From ${plural(row.claims, "claim")}`, when ? ` in ${when}` : row.final && ", final"),
    ),
  );
}

function legend(dots, { level }) {
  const some = dots?.total > DOTS && ` (the last ${count(DOTS)})`;
  return html(
    "figcaption",
    { class: "legend note" },
    span(null, strip(dot("claim", "50%")), "What workers said", some),
    span(null, strip(bar("line", 0, "100%")), "Estimated truth"),
    span(null, strip(bar("range", "25%", "75%")), `${percent(level)} interval`),
  );
}

/** Make the links between windows. "Later" from the newest goes back to following the stream. */
function steps(rows, row, start) {
  const at = rows.indexOf(row);
  const step = (name, to, stuck) =>
    html("a", { class: "step", href: linkTo(row.task, to), "aria-disabled": stuck }, name);
  return [
    step("Earlier", rows[Math.max(at - 1, 0)].window_start, at === 0),
    step("Later", rows[at + 1]?.window_start, !start),
    step("Now", null, !start),
  ];
}

// On a narrow screen the panel is below the list, where a choice would seem to do nothing.
byId("tasks").querySelector("ul").addEventListener("click", () => {
  if (panel.offsetTop > byId("tasks").offsetTop) panel.scrollIntoView();
});
