// Draws the table that explains a value: each claim, its correction for bias, and its weight.

import { html } from "../lib/dom.js";
import { count, number, percent, spreadOf } from "../lib/format.js";
import { bar, dot, rule, strip } from "./marks.js";
import { across, extent } from "./scales.js";

export const MAX_CLAIMS = 10;

export function explanation(answer) {
  const { row, claims, total } = answer ?? {};
  if (!total) {
    const why = answer ? "These claims are no longer in memory." : "The engine is too busy to say.";
    const silent = "Nothing was reported. This value is from the last level and the usual pattern.";
    return html("p", { class: "empty" }, row?.claims === 0 ? silent : why);
  }
  const said = claims.flatMap((claim) => [claim.value, claim.corrected ?? claim.value]);
  const x = across(extent([row.lower, row.upper], said, 4));
  const line = (claim) =>
    cells("td", [
      html("bdi", {}, claim.worker ?? "(anonymous)"),
      number(claim.value),
      strip(
        bar("span", x(row.lower), x(row.upper)),
        rule("line", x(row.truth)),
        bar("shift", x(claim.value), x(claim.corrected ?? claim.value)),
        dot("claim", x(claim.value)),
        dot("corrected", x(claim.corrected ?? claim.value)),
      ),
      number(claim.corrected, spreadOf(row)),
      percent(claim.weight),
    ]);
  const heads = ["Worker", key("claim", "Said"), "", key("corrected", "Corrected"), "Weight"];
  return [
    html(
      "table",
      {},
      html("thead", {}, cells("th", heads)),
      html("tbody", {}, claims.map(line)),
    ),
    html("p", { class: "note" }, remainder(row, claims, total)),
  ];
}

function remainder(row, claims, total) {
  const rest = 1 - claims.reduce((sum, claim) => sum + claim.weight, 0);
  if (total > claims.length) return `These are the ${claims.length} weightiest of ${count(total)}.`;
  if (rest < 0.005 || claims[0].weight == null) return null;
  if (row.lower === row.upper && rest === 1) return "Its answer is known, so none counts.";
  const source = row.window_start ? "earlier windows" : "the model's prior";
  return `The other ${percent(rest)} comes from ${source}.`;
}

const key = (kind, name) => [strip(dot(kind, "50%")), name];
const cells = (tag, contents) => html("tr", {}, contents.map((content) => html(tag, {}, content)));
