// Draws the places at their positions, with north up. There are no tiles.

import { linkTo } from "../lib/address.js";
import { html, span, svg } from "../lib/dom.js";
import { ago, count, moment, percent } from "../lib/format.js";
import { legend } from "./frame.js";
import { dot } from "./marks.js";

const [SIDE, MARGIN] = [400, 36];
const MOST_LABELLED = 30;
const LONGEST_LABEL = 16;

export function map({ map: { rows, total }, present }, { now }) {
  const position = projection(rows);
  const radius = Math.min(Math.max(SIDE / 8 / Math.sqrt(rows.length), 2.5), 9);
  const circles = rows.map((row) => {
    const [cx, cy] = position(row);
    const words = [row.share != null && percent(row.share), row.state !== "fresh" && row.state];
    const link = { "data-key": row.task, "data-href": linkTo({ task: row.task }) };
    return svg(
      "circle",
      { class: `place ${band(row.share)} ${row.state}`, cx, cy, r: radius, ...link },
      svg("title", {}, [row.name, ...words].filter(Boolean).join(", ")),
    );
  });
  const labels = (rows.length <= MOST_LABELLED ? rows : []).map((row) => {
    const [x, y] = position(row);
    const name =
      row.name.length > LONGEST_LABEL ? `${row.name.slice(0, LONGEST_LABEL - 1)}…` : row.name;
    return svg("text", { class: "label", x, y: y + radius + 12 }, name);
  });
  const some =
    total > rows.length ? `The ${count(rows.length)} most urgent of ${count(total)}. ` : "";
  const age = (Date.parse(now) - Date.parse(present)) / 1000;
  const when = present && `As of ${moment(present)}${age > 3600 ? `, ${ago(age)}` : ""}`;
  return [
    html("h2", {}, "Map ", span("note", some, when)),
    html(
      "figure",
      {},
      svg(
        "svg",
        {
          viewBox: `0 0 ${SIDE} ${SIDE}`,
          role: "img",
          "aria-label": "The places in the list, by position",
        },
        circles,
        labels,
      ),
      legend(
        [dot("place roomy", "50%"), "Under 70%"],
        [dot("place busy", "50%"), "70% to 90%"],
        [dot("place full", "50%"), "Nearly full"],
        [dot("place stale", "50%"), "Filled or stale"],
      ),
    ),
  ];
}

const band = (share) =>
  share == null ? "" : share >= 0.9 ? "full" : share >= 0.7 ? "busy" : "roomy";

/** An equirectangular one, which is true to scale in the middle of the places. */
function projection(rows) {
  const range = (values) => [
    (Math.min(...values) + Math.max(...values)) / 2,
    Math.max(...values) - Math.min(...values),
  ];
  const [north, height] = range(rows.map((row) => row.latitude));
  const across = Math.cos((north * Math.PI) / 180);
  const [east, width] = range(rows.map((row) => row.longitude * across));
  const scale = (SIDE - 2 * MARGIN) / (Math.max(width, height) || 1);
  return ({ latitude, longitude }) =>
    [longitude * across - east, north - latitude].map((offset) =>
      Math.round(SIDE / 2 + scale * offset),
    );
}
