// Describes a worker's bias, precision and flag in plain words.

import { moment, number, percent } from "./format.js";

const FLAGS = {
  stuck: "gives the same answer every time",
  inverted: "says low for high, and high for low",
  drifting: "has wandered away from the other sources",
  copy: "repeats another source's values",
  noisy: "is far noisier than the rest of the crowd",
};

/** `link` makes the element for another worker's name. */
export function describeFlag({ flag, flagged_since: since, copy_of: twin }, link) {
  const what = twin == null ? FLAGS[flag] : ["repeats the values of ", link(twin)];
  return [what, since && `, since ${moment(since)}`];
}

export const noiseOf = (worker) => worker.precision ** -0.5;

export function describeWorker(worker) {
  if (worker.bias == null || !worker.precision) return "not yet judged";
  const describe = worker.scale === "multiplicative" ? byRatio : byDifference;
  return describe(worker.bias, noiseOf(worker), worker.bias > 0 ? "high" : "low");
}

function byDifference(bias, noise, side) {
  const size = number(Math.abs(bias), noise);
  const lean = Math.abs(bias) < noise / 20 || /^[0.]+$/.test(size) ? "true" : `${size} ${side}`;
  return `reads ${lean}, give or take ${number(noise, noise)}`;
}

function byRatio(bias, noise, side) {
  const factor = (log) => number(Number(Math.exp(log).toPrecision(2)));
  const share = percent(Math.abs(Math.expm1(bias)));
  let lean = share === "0%" ? "true" : `${share} ${side}`;
  if (Math.abs(bias) > Math.LN2) lean = `${factor(Math.abs(bias))} times too ${side}`;
  const scatter = 100 * Math.expm1(noise);
  const give = scatter > 100 ? `a factor of ${factor(noise)}` : `${number(scatter, scatter)}%`;
  return `counts ${lean}, give or take ${give}`;
}
