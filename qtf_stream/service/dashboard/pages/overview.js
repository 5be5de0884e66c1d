// The first page: what needs attention, the places and their map, the workers, and the totals.

import { map } from "../charts/map.js";
import { address } from "../lib/address.js";
import { offerDownload } from "../lib/csv.js";
import { byId, show } from "../lib/dom.js";
import { showAttention } from "../panels/attention.js";
import { pinned } from "../panels/parts.js";
import { showTasks } from "../panels/tasks.js";
import { showTotals } from "../panels/totals.js";
import { showWorkers } from "../panels/workers.js";

const FIELDS = ["search", "show", "sort", "offset"];
const WORKER_FIELDS = ["search", "flag", "sort", "offset"].map((name) => `worker_${name}`);
const chosen = (names) => Object.fromEntries(names.map((name) => [name, address()[name]]));

export function request() {
  const pins = { pin: pinned(byId("tasks")), worker_pin: pinned(byId("workers")) };
  return ["dashboard/overview", { ...chosen([...FIELDS, ...WORKER_FIELDS]), ...pins }];
}

export function draw(answer, status) {
  showAttention(answer, status);
  showTasks(answer, status);
  byId("map").hidden = !answer.has_positions;
  show(byId("map"), answer.has_positions && map(answer, status));
  showWorkers(answer.workers);
  showTotals(status);
  offerDownload(
    byId("tasks"),
    "latest",
    ["dashboard/overview", chosen(FIELDS)],
    (all) => all.tasks,
  );
}
