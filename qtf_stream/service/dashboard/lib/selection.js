// Keeps the chosen task and window in the URL, so that links and the Back button work.

let fallback = null;

/** Set the task to show until the reader chooses one. Only the first call counts. */
export function setDefaultTask(task) {
  if (fallback != null) return;
  fallback = task;
  dispatchEvent(new Event("refresh"));
}

/** Return the chosen task and its window's `start`, which is NaN unless a window is chosen. */
export function selection() {
  const chosen = new URLSearchParams(location.hash.slice(1));
  return { task: chosen.get("task") || fallback, start: Date.parse(chosen.get("window")) };
}

export const linkTo = (task, start) =>
  `#${new URLSearchParams(start ? { task, window: start } : { task })}`;
