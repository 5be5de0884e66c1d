// Runs a panel's search box, menus and paging. Only one page of rows is ever fetched.

import { get } from "./api.js";
import { html, show } from "./dom.js";
import { count } from "./format.js";

export class Listing {
  offset = 0;

  /** The form's fields are named after the route's parameters. */
  constructor(panel, route, limit) {
    Object.assign(this, { route, limit });
    this.form = panel.querySelector("form");
    this.list = panel.querySelector("ul");
    this.pager = html("div", { class: "pager", hidden: true }, html("span", {}));
    panel.append(this.pager);
    this.form.addEventListener("submit", (event) => event.preventDefault());
    this.form.addEventListener("input", () => this.goTo(0));
    for (const [name, step] of Object.entries({ Previous: -limit, Next: limit })) {
      const button = this.pager.appendChild(html("button", {}, name));
      button.addEventListener("click", () => {
        if (button.ariaDisabled !== "true") this.goTo(this.offset + step);
      });
    }
  }

  goTo(offset) {
    this.offset = Math.max(offset, 0);
    dispatchEvent(new Event("refresh"));
  }

  async load(fixed = {}) {
    const { limit, offset } = this;
    const fields = Object.fromEntries(new FormData(this.form));
    const { rows, total } = await get(this.route, { ...fields, ...fixed, limit, offset });
    if (offset && !rows.length) this.goTo(limit * (Math.ceil(total / limit) - 1));
    const [previous, next] = this.pager.querySelectorAll("button");
    // A button that is really disabled would lose the keyboard's focus.
    previous.ariaDisabled = offset === 0;
    next.ariaDisabled = offset + limit >= total;
    this.pager.hidden = !total;
    const range = `${count(offset + 1)}–${count(offset + rows.length)} of ${count(total)}`;
    show(this.pager.querySelector("span"), range);
    return rows;
  }

  show(items, whenNone) {
    const filtered = [...new FormData(this.form)].some(([name, value]) => value && name !== "sort");
    const empty = html("li", { class: "empty" }, filtered ? "Nothing matches." : whenNone);
    show(this.list, items.length ? items : empty);
  }
}
