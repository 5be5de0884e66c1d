// Draws a place's history: its raw claims, the estimate with its interval, and the forecast.

import { linkWith } from "../lib/address.js";
import { svg } from "../lib/dom.js";
import { count, estimate, interval, percent, period } from "../lib/format.js";
import { claimDot, frame, legend, PLOT_HEIGHT, startTime } from "./frame.js";
import { bar, dot } from "./marks.js";
import { extent } from "./scales.js";

const MAX_GAP = 6; // rows that may be missing where the line still crosses

const startOf = (row) => Date.parse(row.window_start);
const endOf = (row) => Date.parse(row.window_end);
const middleOf = (row) => (startOf(row) + endOf(row)) / 2;

export function history(answer, { level }, width) {
  const {
    row: chosen,
    rows: { rows, total },
    dots,
  } = answer;
  const ahead = chosen.forecast != null && {
    time: middleOf(chosen) + 1000 * answer.horizon,
    truth: chosen.forecast,
    lower: chosen.forecast_lower,
    upper: chosen.forecast_upper,
  };
  const bounds = [...rows, ahead || chosen].flatMap((row) => [row.lower, row.upper]);
  const values = extent(
    bounds,
    dots.rows.map((claim) => claim.value),
    1.5,
  );
  const times = [
    startTime(answer.since, rows[0].window_start),
    Math.max(Date.parse(answer.until), ahead?.time ?? 0),
  ];
  const label = `${count(total)} windows, from ${estimate(rows[0])} to ${estimate(rows.at(-1))}`;
  const chart = frame({ times, values, width, label }, (x, y) => {
    const column = (from, to) => ({
      x: x(from),
      width: Math.max(x(to) - x(from), 1),
      height: PLOT_HEIGHT,
    });
    const trace = (points, field) =>
      points.map((p) => `${x(p.time).toFixed(1)},${y(p[field]).toFixed(1)}`);
    const curve = (kind, points) => [
      svg("polygon", {
        class: `band ${kind}`,
        points: [...trace(points, "upper"), ...trace(points, "lower").reverse()].join(" "),
      }),
      svg("polyline", { class: `line ${kind}`, points: trace(points, "truth").join(" ") }),
    ];
    return [
      svg("rect", { class: "chosen", ...column(startOf(chosen), endOf(chosen)) }),
      dots.rows.map((claim) => claimDot(claim, x(Date.parse(claim.time)), y, values)),
      runs(rows, total / rows.length).map(({ kind, points }) => curve(kind, points)),
      ahead && curve("forecast", [{ ...chosen, time: middleOf(chosen) }, ahead]),
      // These are for the pointer. The keyboard has the picker, and the buttons below the chart.
      rows.map((row, k) =>
        svg(
          "rect",
          {
            class: "target",
            "data-href": linkWith({ window: row.window_start }),
            ...column(startOf(row), rows[k + 1] ? startOf(rows[k + 1]) : endOf(row)),
          },
          svg("title", {}, `${period(row)}: ${estimate(row)} (${interval(row)})`),
        ),
      ),
    ];
  });
  const some = dots.total > dots.rows.length ? " (a sample)" : "";
  return [
    chart,
    legend(
      [dot("claim", "50%"), `What workers said${some}`],
      dots.rows.some((claim) => claim.flag) && [dot("claim flagged", "50%"), "While flagged"],
      [bar("line", 0, "100%"), "Estimated truth"],
      [bar("range", "25%", "75%"), `${percent(level)} interval`],
      rows.some((row) => !row.claims) && [bar("line filled", 0, "100%"), "Filled"],
      ahead && [bar("line forecast", 0, "100%"), "Forecast"],
    ),
  ];
}

/** Cut the rows into stretches that are all heard or all filled. Each stands for `every` windows. */
function runs(rows, every) {
  const found = [];
  rows.forEach((row, k) => {
    const [kind, last] = [row.claims ? "heard" : "filled", found.at(-1)];
    const joins =
      k && startOf(row) - endOf(rows[k - 1]) <= MAX_GAP * every * (endOf(row) - startOf(row));
    if (joins) last.points.pop();
    const first = joins ? last.points.at(-1) : { ...row, time: startOf(row) }; // so a lone one shows
    if (!joins || kind !== last.kind) found.push({ kind, points: [first] });
    found.at(-1).points.push({ ...row, time: middleOf(row) }, { ...row, time: endOf(row) });
  });
  return found;
}
