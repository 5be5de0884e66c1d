// Lists the workers, each with its bias, its noise and any flag.

import { bar, dot, rule, strip } from "../charts/marks.js";
import { across } from "../charts/scales.js";
import { byId, html, span } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { Listing } from "../lib/listing.js";
import { describeFlag, describeWorker, noiseOf } from "../lib/wording.js";

const listing = new Listing(byId("workers"), "abilities", 10);

export async function refreshWorkers() {
  const rows = await listing.load();
  const reach = Math.max(...rows.filter(drawn).map((row) => Math.abs(row.bias) + noiseOf(row)));
  const x = across([-reach, reach]);
  const items = rows.map((row) => item(row, x));
  listing.show(items, "Workers appear here once claims name them.");
}

// A flagged worker's bias and noise do not describe it.
const drawn = (row) => !row.flag && row.bias != null && row.precision > 0;

function item(row, x) {
  const { worker, bias, flag } = row;
  return html(
    "li",
    { class: "row", "data-key": worker },
    span("name", html("bdi", {}, worker), flag && span("tag bad", flag)),
    span("value note", plural(row.claims, "claim")),
    span("about", flag ? describeFlag(row) : describeWorker(row)),
    drawn(row) &&
      strip(
        rule("centre", "50%"),
        bar("range", x(bias - noiseOf(row)), x(bias + noiseOf(row))),
        dot("estimate", x(bias)),
      ),
  );
}
