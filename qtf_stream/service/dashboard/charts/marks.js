// Draws the small marks that go inside rows.

import { svg } from "../lib/dom.js";

// A drawing repeats the numbers beside it, so it is not read aloud.
export const strip = (...marks) => svg("svg", { class: "strip", "aria-hidden": true }, marks);
export const bar = (kind, x1, x2) => svg("line", { class: kind, x1, x2, y1: "50%", y2: "50%" });
export const rule = (kind, x) => svg("line", { class: kind, x1: x, x2: x, y1: 0, y2: "100%" });
export const dot = (kind, cx) => svg("circle", { class: kind, cx, cy: "50%", r: 4 });
