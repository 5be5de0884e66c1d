// Keeps all that the reader has chosen in the URL, so that links, reloads and the Back button work.

import { toLocalInput } from "./format.js";

export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const toQuery = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => value != null && value !== ""));

export const linkTo = (values) => `#${toQuery(values)}`;
export const linkWith = (changes) => linkTo({ ...address(), ...changes });

/** Change the address without adding to the browser's history, as typing should not. */
export function change(changes) {
  history.replaceState(null, "", linkWith(changes));
  dispatchEvent(new Event("hashchange"));
}

/** Make each named field and its parameter follow one another. */
export function bindForms() {
  const main = document.querySelector("main");
  main.addEventListener("submit", (event) => event.preventDefault());
  main.addEventListener("input", ({ target: { name, type, value } }) => {
    const isTime = type === "datetime-local";
    if (isTime && !(Date.parse(value) > 0)) return; // it is half typed
    const offset = name.startsWith("worker_") ? "worker_offset" : "offset";
    change({ [name]: isTime ? new Date(value).toISOString() : value.trim(), [offset]: null });
  });
  const fill = () => {
    for (const field of main.querySelectorAll("[name]")) {
      const value = address()[field.name] ?? "";
      const wanted = field.type === "datetime-local" ? toLocalInput(value) : value;
      if (field.value.trim() !== wanted) field.value = wanted;
    }
  };
  addEventListener("hashchange", fill);
  fill();
}
