// Draws a place's history: its raw claims, and the estimate with its interval.

import { svg } from "../lib/dom.js";
import { clock, day, estimate, interval, number } from "../lib/format.js";
import { linkTo } from "../lib/selection.js";
import { extent, linear, multiples, roundStep } from "./scales.js";

const [HEIGHT, TOP, BOTTOM, RIGHT, LETTER] = [240, 8, 24, 6, 7]; // px
const MAX_GAP = 6; // windows with no claims that the line still crosses
const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
const TIME_STEPS = [
  ...[1000, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((n) => n * unit)),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
];

export const startOf = (row) => Date.parse(row.window_start);
export const endOf = (row) => Date.parse(row.window_end);

/** Draw the `rows`, which are oldest first, and shade the `chosen` one. */
export function chart(rows, claims, chosen, width) {
  const bounds = rows.flatMap((row) => [row.lower, row.upper]);
  const values = extent(bounds, claims.map((claim) => claim.value), 1.5);
  const step = roundStep(values, 6);
  const levels = multiples(values, step).map((value) => [value, number(value, 2 * step)]);
  const left = LETTER * Math.max(...levels.map(([, label]) => label.length)) + 10;
  const times = [startOf(rows[0]), endOf(rows.at(-1))];
  const x = linear(times, [left, width - RIGHT]);
  const y = linear(values, [HEIGHT - BOTTOM - 6, TOP]);
  const column = (row) => ({
    x: x(startOf(row)),
    width: x(endOf(row)) - x(startOf(row)),
    height: HEIGHT - BOTTOM,
  });
  const label = `${rows.length} windows, from ${estimate(rows[0])} to ${estimate(rows.at(-1))}`;
  return svg(
    "svg",
    { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": label },
    levels.map(([value, text]) => [
      svg("line", { class: "grid", x1: left, x2: width - RIGHT, y1: y(value), y2: y(value) }),
      svg("text", { class: "level", x: left - 8, y: y(value) }, text),
    ]),
    timeLabels(times, width)
      .filter(([time, text]) => x(time) + (LETTER * text.length) / 2 < width)
      .map(([time, text]) => svg("text", { class: "time", x: x(time), y: HEIGHT - 5 }, text)),
    rows.includes(chosen) && svg("rect", { class: "chosen", ...column(chosen) }),
    claims.map(({ time, value }) => {
      const kind = value < values[0] || value > values[1] ? "claim wild" : "claim";
      return svg("circle", { class: kind, cx: x(Date.parse(time)), cy: y(value), r: 2.25 });
    }),
    runs(rows).map((run) => {
      const [line, upper, lower] = ["truth", "upper", "lower"].map((f) => trace(run, f, x, y));
      return [
        svg("polygon", { class: "band", points: [...upper, ...lower.reverse()].join(" ") }),
        svg("polyline", { class: "line", points: line.join(" ") }),
      ];
    }),
    // These are for the pointer. The keyboard has the buttons below the chart.
    rows.map((row) =>
      svg(
        "a",
        { href: linkTo(row.task, row.window_start), tabindex: -1, "data-key": row.window_start },
        svg("title", {}, `${period(row)}: ${estimate(row)} (${interval(row)})`),
        svg("rect", { class: "target", ...column(row) }),
      ),
    ),
  );
}

export function period(row) {
  const length = endOf(row) - startOf(row);
  const range = `${clock(startOf(row), length)}–${clock(endOf(row), length)}`;
  const date = day(startOf(row));
  return length >= DAY || date === day(Date.now()) ? range : `${date}, ${range}`;
}

function timeLabels([from, to], width) {
  const most = width / 80;
  const step =
    TIME_STEPS.find((step) => (to - from) / step <= most) ??
    DAY * Math.ceil(roundStep([from / DAY, to / DAY], most));
  const zone = new Date(to).getTimezoneOffset() * MINUTE; // so that local times are round
  return multiples([from - zone, to - zone], step).map((t) => [t + zone, clock(t + zone, step)]);
}

function runs(rows) {
  const found = [];
  rows.forEach((row, i) => {
    const gap = i ? startOf(row) - endOf(rows[i - 1]) : Infinity;
    if (gap > MAX_GAP * (endOf(row) - startOf(row))) found.push([]);
    found.at(-1).push(row);
  });
  return found;
}

/** Return points at each window's middle and at the run's edges, so that a lone window shows. */
function trace(run, field, x, y) {
  const point = (time, row) => `${x(time).toFixed(1)},${y(row[field]).toFixed(1)}`;
  const middles = run.map((row) => point((startOf(row) + endOf(row)) / 2, row));
  return [point(startOf(run[0]), run[0]), ...middles, point(endOf(run.at(-1)), run.at(-1))];
}
