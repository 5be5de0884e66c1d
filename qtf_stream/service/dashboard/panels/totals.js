// Shows the run's totals along the foot of the overview.

import { byId, html, show } from "../lib/dom.js";
import { ago, count, duration, number, percent, plural } from "../lib/format.js";

export function showTotals(status) {
  const { counts, tasks, claims_per_second: rate, seconds_since_last_claim: silence } = status;
  const latest = silence == null ? "none in this run" : `latest ${ago(silence)}`;
  const rejected = (100 * counts.rejected) / (counts.read || 1);
  show(
    byId("totals"),
    figure("Claims in", count(counts.read), latest),
    figure("Throughput", number(rate, rate / 2), "claims a second"),
    figure("Values out", count(tasks ?? 0), tasks ? `by ${status.method}` : "none yet"),
    figure("Intervals", ...checks(status)),
    figure("Rejected", count(counts.rejected), `${number(rejected, rejected)}% of claims`),
    figure("Lag", ...lag(status)),
  );
}

function checks({ intervals: { checked, coverage } }) {
  if (!checked) return ["Unchecked", "no known answers"];
  return [`${percent(coverage)} held`, `of ${plural(checked, "known answer")}`];
}

function lag({ lag: unread, watermark_age_seconds: age, queued_work: queued }) {
  if (unread != null) return [count(unread), "unread in Kafka"];
  if (age != null) return [duration(age), "behind the clock"];
  return [count(queued), "updates queued"];
}

const figure = (name, value, note) =>
  html(
    "div",
    {},
    html("dt", { class: "note" }, name),
    html("dd", {}, value),
    html("dd", { class: "note" }, note),
  );
