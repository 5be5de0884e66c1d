// One worker: how it errs, its claims against the truths, its flags, and where it reports.

import { claims } from "../charts/claims.js";
import { address, linkWith } from "../lib/address.js";
import { offerDownload } from "../lib/csv.js";
import { byId, html, show, span } from "../lib/dom.js";
import { count, moment, number, plural } from "../lib/format.js";
import { describeFlag, describeWorker } from "../lib/wording.js";
import * as parts from "../panels/parts.js";

const { empty, flagTag, taskLink, workerLink } = parts;
const MOST_NAMED = 50; // of a flag's places
const page = byId("worker");
parts.addTimeControls(page);

export function request() {
  const { worker, task } = address();
  return ["dashboard/worker", { worker, task, ...parts.timeQuery() }];
}

export function draw(answer, { options }) {
  const { worker, task } = address();
  const { row, since, until, names } = answer;
  const everywhere = html("a", { class: "link", href: linkWith({ task: null }) }, "Show all");
  show(
    page.querySelector(".headline"),
    html("h2", {}, html("bdi", {}, worker), flagTag(row?.flag)),
    html(
      "div",
      {},
      row?.flag &&
        html(
          "p",
          { class: "bad" },
          "It ",
          describeFlag({ ...row, flagged_since: null }, workerLink),
          ".",
        ),
      html(
        "p",
        {},
        row
          ? `${row.flag ? "Overall, it" : "It"} ${habits(row)}.`
          : "No claims by this worker count now.",
      ),
      row && html("p", { class: "note" }, `${plural(row.claims, "claim")} in all`),
      task && html("p", {}, "Only at ", taskLink(task, names[task]), ". ", everywhere),
    ),
  );
  parts.showTimeControls(page, answer);
  const none = answer.is_busy ? "The engine is too busy to say." : "No claims in this range.";
  const chart = answer.dots.total ? claims(answer, parts.widthOf(page)) : empty("p", none);
  show(page.querySelector("figure"), chart);
  show(page.querySelector(".rest"), flags(answer), places(answer, options), newest(answer));
  offerDownload(page, "claims", ["claims", { worker, task, since, until }]);
}

const habits = (row) => (row.precision ? describeWorker(row) : "has not yet been judged");

const panel = (id, title, total, items, whenNone) =>
  html(
    "section",
    { id, class: "panel", "data-key": id, tabindex: -1 },
    html(
      "h3",
      {},
      title,
      total > items.length && span("note", `${items.length} of ${count(total)}`),
    ),
    html("ul", {}, items.length ? items : empty("li", whenNone)),
  );

function flags({ flags: { rows, total }, names }) {
  const items = rows.map(({ flag, copy_of, raised, cleared, tasks }) => {
    const links = tasks
      .slice(0, MOST_NAMED)
      .map((task, k) => [k > 0 && ", ", taskLink(task, names[task], { window: raised })]);
    const more = tasks.length > MOST_NAMED && ` and ${count(tasks.length - MOST_NAMED)} more`;
    const when = cleared ? `${moment(raised)} to ${moment(cleared)}` : `since ${moment(raised)}`;
    return html(
      "li",
      { "data-key": `${flag} ${raised}` },
      html(
        "p",
        {},
        flagTag(flag),
        " ",
        html("a", { class: "link", href: linkWith({ window: raised }) }, when),
      ),
      html("p", {}, "It ", describeFlag({ flag, copy_of }, workerLink), "."),
      tasks.length > 0 && html("p", {}, "At ", links, more),
    );
  });
  return panel("flags", "Flags", total, items, "It has not been flagged.");
}

function places({ places: { rows, total }, names }, { window }) {
  const items = rows.map(({ task, value_count: made, flag_count: flagged, gap_mean: gap }) => {
    const size = number(Math.abs(gap), Math.abs(gap) / 5);
    const only = html("a", { class: "link", href: linkWith({ task }) }, "Chart only these");
    return html(
      "li",
      { "data-key": task },
      html(
        "p",
        { class: "name" },
        taskLink(task, names[task], { window: address().window }),
        flagged > 0 && span("tag bad", `${count(flagged)} flagged`),
      ),
      html(
        "p",
        { class: "note" },
        `${plural(made, "claim")}, ${size} ${gap < 0 ? "below" : "above"} the truth on average. `,
        window && total > 1 && only,
      ),
    );
  });
  return panel(
    "reported",
    window ? "Its places in this range" : "Its tasks",
    total,
    items,
    "None.",
  );
}

function newest({ newest: rows, dots, names }) {
  const items = rows.map(({ task, window_start: window, time, value, truth, flag }) =>
    html(
      "li",
      { "data-key": `${task} ${time}` },
      html("p", { class: "name" }, taskLink(task, names[task], { window }), flagTag(flag)),
      html(
        "p",
        { class: "note" },
        `Said ${number(value)}, against ${number(truth, Math.abs(value - truth) / 5)}`,
        time && `, at ${moment(time)}`,
      ),
    ),
  );
  return panel("newest", "Its newest claims", dots.total, items, "None.");
}
