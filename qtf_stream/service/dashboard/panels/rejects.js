// Lists the last few rows that could not be used, and why.

import { get } from "../lib/api.js";
import { byId, html, show, span } from "../lib/dom.js";
import { ago } from "../lib/format.js";

const SHOWN = 5;
const CHARACTERS = 500; // a record may run to megabytes

export async function refreshRejects(status) {
  const { rows } = await get("rejects", { limit: SHOWN });
  const items = rows.map((row) => {
    const record = row.record?.slice(0, CHARACTERS);
    const age = ago((Date.parse(status.now) - Date.parse(row.updated)) / 1000);
    return html(
      "li",
      { class: "row", "data-key": row.origin },
      span("reason", row.reason),
      html("code", { title: record }, record),
      span("note", row.origin),
      span("age note", age),
    );
  });
  const empty = html("li", { class: "empty" }, "Nothing has been rejected since the run started.");
  show(byId("rejects").querySelector("ul"), items.length ? items : empty);
}
