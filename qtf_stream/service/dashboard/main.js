// Polls the status once a second and refreshes each panel. A new panel is listed in `panels`.

import { getStatus } from "./lib/api.js";
import { byId } from "./lib/dom.js";
import { showConnection, showFailure } from "./panels/connection.js";
import { refreshDetail } from "./panels/detail.js";
import { refreshRejects } from "./panels/rejects.js";
import { refreshTasks } from "./panels/tasks.js";
import { showTotals } from "./panels/totals.js";
import { refreshWorkers } from "./panels/workers.js";

const PERIOD = 1000; // ms
let status;

/** Calls that come while `work` is running make it run once more afterwards. */
function oneAtATime(work) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    while (wanted && !running) {
      [wanted, running] = [false, true];
      await work().finally(() => (running = false));
    }
  };
}

// Each panel goes at its own pace. One whose request fails keeps its rows, dimmed, and tries again.
const panels = Object.entries({
  tasks: refreshTasks,
  detail: refreshDetail,
  workers: refreshWorkers,
  rejects: refreshRejects,
}).map(([id, refresh]) =>
  oneAtATime(async () => {
    try {
      await refresh(status);
      byId(id).classList.remove("stale");
    } catch (error) {
      if (error.status === undefined) throw error;
      byId(id).classList.add("stale");
    }
  }),
);

function refreshPanels() {
  if (status?.revision != null) for (const refresh of panels) refresh();
}

async function poll() {
  if (!document.hidden && byId("login").hidden) {
    const fresh = await getStatus().catch(showFailure);
    if (fresh) {
      status = fresh;
      showConnection(status);
      showTotals(status);
      refreshPanels();
    }
  }
  setTimeout(poll, PERIOD);
}

for (const event of ["refresh", "hashchange", "resize"]) addEventListener(event, refreshPanels);
poll();
