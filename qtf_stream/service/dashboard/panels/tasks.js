// Lists the places, or the tasks if there are no windows, each with its current value.

import { bar, doneTag, dot, strip } from "../charts/marks.js";
import { across, extent } from "../charts/scales.js";
import { byId, html, show, span } from "../lib/dom.js";
import { ago, estimate, interval, percent, plural } from "../lib/format.js";
import { Listing } from "../lib/listing.js";
import { linkTo, selection, setDefaultTask } from "../lib/selection.js";

const listing = new Listing(byId("tasks"), "truths", 10);
let page = { rows: [] };

export async function refreshTasks({ options, now }) {
  const about = span("note", `Estimate and ${percent(options.level)} interval`);
  show(byId("tasks-title"), options.window ? "Places " : "Tasks ", about);
  const { done } = listing.form.elements;
  done.hidden = done.disabled = options.target_width == null;
  const rows = await listing.load({ latest: Boolean(options.window) });
  if (rows.length) setDefaultTask(rows[0].task);
  page = { rows, bounds: options.bounds?.filter(Number.isFinite) ?? [], now: Date.parse(now) };
  showPage(page);
}

/** Replace a row with the detail panel's copy, which may be a commit newer, so both agree. */
export function replaceRow(newer) {
  const { task, window_start: start } = newer;
  const at = page.rows.findIndex((row) => row.task === task && row.window_start === start);
  if (at >= 0) showPage({ ...page, rows: page.rows.with(at, newer) });
}

function showPage({ rows, bounds, now }) {
  const x = across(extent([...bounds, ...rows.flatMap((row) => [row.lower, row.upper])]));
  const items = rows.map((row) => item(row, x, now));
  listing.show(items, "No claims yet. Values appear here as they arrive.");
}

/** A value is no fresher than its window, however lately it was published. */
function freshness(row, now) {
  const times = [row.updated, row.window_end].filter(Boolean).map(Date.parse);
  const time = Math.min(...times);
  return (row.updated || time < now) && ` · ${ago((now - time) / 1000)}`;
}

function item(row, x, now) {
  const link = html(
    "a",
    { class: "row", href: linkTo(row.task), "aria-current": row.task === selection().task },
    span("name", html("bdi", {}, row.task), doneTag(row)),
    span("value", estimate(row)),
    span("interval note", interval(row)),
    span("about note", ...(row.claims ? [plural(row.claims, "claim"), freshness(row, now)] : ["silent"])),
    strip(
      bar("track", "0%", "100%"),
      bar("range", x(row.lower), x(row.upper)),
      dot("estimate", x(row.truth)),
    ),
  );
  return html("li", { "data-key": row.task }, link);
}
