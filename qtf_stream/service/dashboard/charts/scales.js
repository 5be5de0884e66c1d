// Maps values to positions, and chooses the ticks of an axis.

import { clamp } from "../lib/format.js";

/** Return the range of `core`, widened toward `others` by at most `reach` times its width. */
export function extent(core, others = [], reach = 0) {
  const [low, high] = [Math.min(...core), Math.max(...core)];
  const width = high - low || Math.abs(high) / 10 || 1;
  const near = others.map((value) => clamp(value, low - reach * width, high + reach * width));
  const [from, to] = [Math.min(low, ...near), Math.max(high, ...near)];
  return from < to ? [from, to] : [from - width, to + width];
}

export const linear =
  ([low, high], [from, to]) =>
  (value) =>
    from + (to - from) * clamp((value - low) / (high - low), 0, 1);

/** Map values to percentages, for drawings that stretch with their box. */
export const across = (range) => (value) => `${linear(range, [3, 97])(value).toFixed(1)}%`;

export function multiples([low, high], step) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

/** Return a round step that cuts the range into `most` parts or fewer. */
export function roundStep([low, high], most) {
  const least = (high - low) / most;
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}
