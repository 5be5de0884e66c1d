// Lists the workers, each with its bias, its noise and any flag.

import { bar, dot, rule, strip } from "../charts/marks.js";
import { across } from "../charts/scales.js";
import { address } from "../lib/address.js";
import { byId, html, span } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { describeFlag, describeWorker, noiseOf } from "../lib/wording.js";
import { flagTag, showList, workerLink } from "./parts.js";

export function showWorkers({ rows, total }) {
  const reach = Math.max(...rows.filter(drawn).map((row) => Math.abs(row.bias) + noiseOf(row)));
  const items = rows.map((row) => item(row, across([-reach, reach])));
  const isFiltered = address().worker_search || address().worker_flag;
  const whenNone = isFiltered ? "Nothing matches." : "Workers appear here once claims name them.";
  showList(byId("workers"), items, whenNone, { total, limit: 10, name: "worker_offset" });
}

// A flagged worker's bias and noise do not describe it.
const drawn = (row) => !row.flag && row.bias != null && row.precision > 0;

function item(row, x) {
  const { worker, bias, flag } = row;
  return html(
    "li",
    { class: "row", "data-key": worker },
    span("name", workerLink(worker), flagTag(flag)),
    span("value note", plural(row.claims, "claim")),
    span("about", flag ? describeFlag(row, workerLink) : describeWorker(row)),
    drawn(row) &&
      strip(
        rule("centre", "50%"),
        bar("range", x(bias - noiseOf(row)), x(bias + noiseOf(row))),
        dot("estimate", x(bias)),
      ),
  );
}
