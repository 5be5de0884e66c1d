// The chosen task and window, which live in the URL so that they can be shared and gone back to.

let fallback = null;

/** Shown until the reader chooses. It stays put, however the list then changes. */
export function setDefaultTask(task) {
  if (fallback != null) return;
  fallback = task;
  dispatchEvent(new Event("refresh"));
}

/** `start` is NaN unless a window is chosen. */
export function selection() {
  const chosen = new URLSearchParams(location.hash.slice(1));
  return { task: chosen.get("task") || fallback, start: Date.parse(chosen.get("window")) };
}

export const linkTo = (task, start) =>
  `#${new URLSearchParams(start ? { task, window: start } : { task })}`;
