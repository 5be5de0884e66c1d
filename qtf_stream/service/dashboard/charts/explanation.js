// Draws the table that explains a value: each claim, its correction for bias, and its weight.

import { html, span } from "../lib/dom.js";
import { count, number, percent, plural, spreadOf } from "../lib/format.js";
import { empty, flagTag, workerLink } from "../panels/parts.js";
import { bar, dot, rule, strip } from "./marks.js";
import { across, extent } from "./scales.js";

export function explanation(row, { claims, total, weight, is_busy: isBusy }) {
  if (!total) {
    const why = isBusy ? "The engine is too busy to say." : "These claims were not kept.";
    const silent = "Nothing was reported. This value is from the last level and the usual pattern.";
    return empty("p", row.claims ? why : silent);
  }
  const said = claims.flatMap((claim) => [claim.value, claim.corrected ?? claim.value]);
  const x = across(extent([row.lower, row.upper], said, 4));
  const line = (claim) =>
    cells("td", [
      [
        workerLink(claim.worker, { window: row.window_start }),
        flagTag(claim.flag) || (claim.flag_now && span("tag", `now ${claim.flag_now}`)),
      ],
      number(claim.value),
      strip(
        bar("span", x(row.lower), x(row.upper)),
        rule("line", x(row.truth)),
        bar("shift", x(claim.value), x(claim.corrected ?? claim.value)),
        dot("claim", x(claim.value)),
        dot("corrected", x(claim.corrected ?? claim.value)),
      ),
      number(claim.corrected, spreadOf(row)),
      claim.weight === 0 && weight > 0 ? "left out" : percent(claim.weight),
    ]);
  const heads = [
    "Worker",
    key("claim", "Said"),
    span("unseen", "Drawn"),
    key("corrected", "Corrected"),
    "Weight",
  ];
  return [
    html("table", {}, html("thead", {}, cells("th", heads)), html("tbody", {}, claims.map(line))),
    html("p", { class: "note" }, remainder(row, claims, total, weight)),
  ];
}

/** Account for the claims and the weight that the table does not show. `weight` is that of all. */
function remainder(row, claims, total, weight) {
  const [others, lost] = [total - claims.length, row.claims - total];
  const said = [others > 0 && `These are ${claims.length} of the ${count(total)} claims.`];
  const shown = claims.reduce((sum, claim) => sum + claim.weight, 0);
  const source = row.window_start ? "earlier windows" : "the model's prior";
  if (weight == null) said.push("Their weights were not kept.");
  else if (!weight && row.lower === row.upper) said.push("Its answer is known, so none counts.");
  else {
    said.push(others > 0 && `The others have ${percent(weight - shown)} of the weight.`);
    if (lost > 0) said.push(`This leaves out ${plural(lost, "erased claim")}.`);
    else if (weight < 0.995)
      said.push(`The remaining ${percent(1 - weight)} comes from ${source}.`);
  }
  return said.filter(Boolean).join(" ");
}

const key = (kind, name) => [strip(dot(kind, "50%")), name];
const cells = (tag, contents) =>
  html(
    "tr",
    {},
    contents.map((content) => html(tag, {}, content)),
  );
