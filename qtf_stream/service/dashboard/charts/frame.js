// Draws the axes that a chart over time has.

import { address } from "../lib/address.js";
import { html, span, svg } from "../lib/dom.js";
import { clock, number, shortDay } from "../lib/format.js";
import { strip } from "./marks.js";
import { linear, multiples, roundStep } from "./scales.js";

const [HEIGHT, TOP, BOTTOM, RIGHT, LETTER] = [280, 8, 38, 6, 7]; // px
const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
const TIME_STEPS = [
  ...[1000, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((n) => n * unit)),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
];
export const PLOT_HEIGHT = HEIGHT - BOTTOM;

/** `marks(x, y)` draws the data. Unless `dated`, the times are only an order, and are not labelled. */
export function frame({ times, values, width, label, dated = true }, marks) {
  const step = roundStep(values, 6);
  const levels = multiples(values, step).map((value) => [value, number(value, 2 * step)]);
  const left = LETTER * Math.max(...levels.map(([, text]) => text.length)) + 10;
  const x = linear(times, [left, width - RIGHT]);
  const y = linear(values, [PLOT_HEIGHT - 6, TOP]);
  const ticks = dated ? timeTicks(times, width).filter((time) => x(time) + 20 < width) : [];
  const text = (time, line, words) =>
    svg("text", { class: "time", x: x(time), y: HEIGHT - line }, words);
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": label },
    levels.map(([value, words]) => [
      svg("line", { class: "grid", x1: left, x2: width - RIGHT, y1: y(value), y2: y(value) }),
      svg("text", { class: "level", x: left - 8, y: y(value) }, words),
    ]),
    ticks.map((time, k) => [
      (ticks[1] ?? time) - ticks[0] < DAY - HOUR && text(time, 20, clock(time, time % MINUTE)),
      (!k || shortDay(time) !== shortDay(ticks[k - 1])) && text(time, 5, shortDay(time)),
    ]),
    marks(x, y),
  );
}

/** Unless the reader has chosen a range, a chart starts no earlier than its `first` data. */
export const startTime = (since, first) =>
  address().span ? Date.parse(since) : Math.max(Date.parse(since), Date.parse(first));

/** A claim that is off the scale is hollow, at its edge. */
export function claimDot({ value, flag }, cx, y, [low, high]) {
  const kind = `claim${flag ? " flagged" : ""}${value < low || value > high ? " wild" : ""}`;
  return svg("circle", { class: kind, cx: cx.toFixed(1), cy: y(value).toFixed(1), r: 2.25 });
}

/** Each key is a mark and its words, or false. */
export const legend = (...keys) =>
  html(
    "figcaption",
    { class: "legend note" },
    keys.map((key) => key && span(null, strip(key[0]), key[1])),
  );

/** Round times by the local clock, which may change on the way. */
function timeTicks([from, to], width) {
  const most = width / 80;
  const step =
    TIME_STEPS.find((step) => (to - from) / step <= most) ??
    DAY * Math.ceil(roundStep([from / DAY, to / DAY], most));
  const zone = (time) => new Date(time).getTimezoneOffset() * MINUTE;
  return multiples([from - zone(from), to - zone(to)], step).map(
    (time) => time + zone(time + zone(time)),
  );
}
