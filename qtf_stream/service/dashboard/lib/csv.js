// Downloads rows as CSV.

import { get } from "./api.js";
import { html } from "./dom.js";

const MOST_ROWS = 10_000; // in one answer
const FORMULA = /^([\t\r]|\s*[-=+@])/;

/** Text is quoted, and an apostrophe keeps a spreadsheet from running any as a formula. */
function cell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${FORMULA.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
}

function save(name, rows) {
  const columns = Object.keys(rows[0] ?? {});
  const lines = [columns, ...rows.map((row) => columns.map((column) => cell(row[column])))];
  const text = lines.map((cells) => `${cells.join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...text], { type: "text/csv" }));
  html("a", { href, download: `${name}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Make a section's button fetch every page of `[route, query]`. `list` finds one in an answer. */
export function offerDownload(section, name, [route, query], list = (answer) => answer) {
  const button = section.querySelector(".download");
  button.onclick = async () => {
    const rows = [];
    try {
      for (let page; !page || (page.rows.length && rows.length < page.total);) {
        page = list(await get(route, { limit: MOST_ROWS, ...query, offset: rows.length }));
        rows.push(...page.rows);
      }
    } catch {
      button.textContent = "Failed; try again";
      return;
    }
    button.textContent = "Download";
    save(name, rows);
  };
}
