// The pieces that several pages use: names that link, tags, pagers and the controls for time.

import { address, change, linkTo, linkWith } from "../lib/address.js";
import { byId, html, show, span } from "../lib/dom.js";
import { count } from "../lib/format.js";

/** A name may be cut short in a list. Its tooltip and its own page have it whole. */
export const named = (name) => html("bdi", { title: name }, name);

export const workerLink = (worker, more) =>
  worker == null
    ? "(anonymous)"
    : html("a", { class: "link", href: linkTo({ worker, ...more }) }, named(worker));

export const taskLink = (task, name, more) =>
  html("a", { class: "link", href: linkTo({ task, ...more }) }, named(name ?? task));

export const flagTag = (flag) => flag && span("tag bad", flag);

export const doneTag = ({ done }) =>
  done != null && (done ? span("tag good", "done") : span("tag warn", "needs more"));

export const stateTag = ({ state }) => state && state !== "fresh" && span("tag warn", state);

export const empty = (tag, ...words) => html(tag, { class: "empty" }, words);

/** The row that has the keyboard's focus, which the server is asked to go on listing. */
export const pinned = (section) => section.querySelector("li:has(:focus-visible)")?.dataset.key;

/** Show a section's rows, and its buttons for the parameter `name`. */
export function showList(section, items, whenNone, { total, limit, name }) {
  show(section.querySelector("ul"), items.length ? items : empty("li", whenNone));
  const offset = Number(address()[name] ?? 0);
  const lastPage = limit * (Math.ceil(total / limit) - 1);
  if (offset && offset >= total) change({ [name]: Math.max(lastPage, 0) });
  // A button that is really disabled would lose the keyboard's focus.
  const button = (text, to) =>
    html("button", { "data-key": text, value: to, "aria-disabled": to < 0 || to >= total }, text);
  const last = Math.min(offset + limit, total);
  const pager = section.querySelector(".pager");
  const range = span(null, total ? `${count(offset + 1)}–${count(last)} of ${count(total)}` : "");
  show(pager, range, button("Previous", offset - limit), button("Next", offset + limit));
  pager.onclick = ({ target }) => {
    if (target.value && target.ariaDisabled !== "true") change({ [name]: target.value });
  };
}

/** The range and the time in the address, as the server takes them. */
export const timeQuery = () => ({ at: address().window, span: address().span });

export function addTimeControls(page) {
  page.querySelector(".time").append(byId("time").content.cloneNode(true));
}

/** Without windows, only the download is left. */
export function showTimeControls(page, { span }) {
  for (const part of page.querySelectorAll(".time label, .now")) part.hidden = !span;
  page.querySelector("[name=span]").value = span;
  const now = page.querySelector(".now");
  Object.assign(now, { href: linkWith({ window: null }), ariaDisabled: !address().window });
}

export const widthOf = (page) => page.querySelector("figure").clientWidth;
