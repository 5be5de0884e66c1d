// The rows that could not be used, each whole, with its reason.

import { address } from "../lib/address.js";
import { offerDownload } from "../lib/csv.js";
import { byId, html, show } from "../lib/dom.js";
import { ago, count } from "../lib/format.js";
import { showList } from "../panels/parts.js";

const LIMIT = 20;
const SHORT = 300; // characters; a longer record is opened by the reader
const page = byId("rejects");

export const request = () => [
  "rejects",
  { reason: address().reason, offset: address().offset, limit: LIMIT },
];

export function draw({ rows, total, reasons }, status) {
  const { reason } = address();
  const menu = page.querySelector("select");
  const counts = Object.entries(reason ? { [reason]: total, ...reasons } : reasons);
  const option = (value, text) => html("option", { value, "data-key": value }, text);
  show(
    menu,
    option("", "Every reason"),
    counts.map(([why, n]) => option(why, `${why} (${count(n)})`)),
  );
  menu.value = reason ?? "";
  const items = rows.map((row) => item(row, Date.parse(status.now)));
  showList(page, items, "Nothing has been rejected.", { total, limit: LIMIT, name: "offset" });
  offerDownload(page, "rejects", ["rejects", { reason, limit: 100 }]);
}

function item({ origin, reason, record, updated }, now) {
  const whole = html("code", {}, record);
  const start = html("summary", {}, html("code", {}, `${record.slice(0, SHORT)}…`));
  return html(
    "li",
    { "data-key": origin },
    html("p", { class: "reason" }, reason),
    record.length > SHORT ? html("details", {}, start, whole) : whole,
    html(
      "p",
      { class: "note" },
      origin,
      updated && ` · ${ago((now - Date.parse(updated)) / 1000)}`,
    ),
  );
}
