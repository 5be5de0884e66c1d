// Draws a worker's claims over time, each joined to its task's truth.

import { svg } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { claimDot, frame, legend, startTime } from "./frame.js";
import { dot } from "./marks.js";
import { extent } from "./scales.js";

export function claims({ dots: { rows, total }, since, until }, width) {
  const own = rows.map((claim) => Date.parse(claim.time));
  const dated = Boolean(since) || own.at(-1) - own[0] >= 1000;
  const at = dated ? own : rows.map((_, k) => k);
  const times = since ? [startTime(since, rows[0].time), Date.parse(until)] : extent(at);
  const values = extent(
    rows.map((claim) => claim.truth),
    rows.map((claim) => claim.value),
    4,
  );
  const label = `${plural(total, "claim")} against the truths`;
  const chart = frame({ times, values, width, label, dated }, (x, y) =>
    rows.map((claim, k) => {
      const [cx, cy] = [x(at[k]), y(claim.truth)].map((position) => position.toFixed(1));
      return [
        svg("line", { class: "gap", x1: cx, x2: cx, y1: cy, y2: y(claim.value).toFixed(1) }),
        svg("circle", { class: "estimate", cx, cy, r: 1.75 }),
        claimDot(claim, x(at[k]), y, values),
      ];
    }),
  );
  return [
    chart,
    legend(
      [dot("claim", "50%"), `What it said${total > rows.length ? " (a sample)" : ""}`],
      rows.some((claim) => claim.flag) && [dot("claim flagged", "50%"), "While flagged"],
      [dot("estimate", "50%"), "Estimated truth"],
    ),
  ];
}
