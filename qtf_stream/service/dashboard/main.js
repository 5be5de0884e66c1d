// Polls the status once a second, and shows the page that the address names.
//
// A page has `request()`, which gives its route and query, and `draw(answer, status)`. It is drawn
// from that one answer, so its panels cannot disagree.

import { address, bindForms } from "./lib/address.js";
import { get, getStatus } from "./lib/api.js";
import { byId } from "./lib/dom.js";
import * as overview from "./pages/overview.js";
import * as rejects from "./pages/rejects.js";
import * as task from "./pages/task.js";
import * as worker from "./pages/worker.js";
import { showConnection, showFailure } from "./panels/connection.js";

const PERIOD = 1000; // ms
const PAGES = { overview, rejects, task, worker };
let status;
let shown; // what the page on the screen is about

function chosen() {
  const { page, worker, task } = address();
  if (worker) return ["worker", worker];
  return task ? ["task", task] : [page === "rejects" ? page : "overview"];
}

async function drawPage() {
  const [[name, subject], hash] = [chosen(), location.hash];
  const answer = await get(...PAGES[name].request());
  if (hash !== location.hash) return;
  for (const id in PAGES) byId(id).hidden = id !== name;
  PAGES[name].draw(answer, status);
  if (shown && shown !== `${name} ${subject}`) {
    byId(name).focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  shown = `${name} ${subject}`;
  document.title = subject ? `${subject} · qtf-stream` : "qtf-stream";
}

let [running, wanted, failure] = [false, false, null];

/** Calls that come while the page is being fetched make it run once more afterwards. */
async function refresh() {
  wanted = status?.revision != null;
  while (wanted && !running) {
    [wanted, running] = [false, true];
    try {
      await drawPage();
      failure = null;
    } catch (error) {
      if (error.status === undefined) throw error;
      failure = error;
    } finally {
      running = false;
    }
    if (failure?.status !== 0) showConnection(status, failure);
  }
}

async function poll() {
  if (!document.hidden && byId("login").hidden) {
    const fresh = await getStatus().catch(showFailure);
    if (fresh) {
      showConnection((status = fresh), failure);
      refresh();
    }
  }
  setTimeout(poll, PERIOD);
}

bindForms();
for (const event of ["hashchange", "resize"]) addEventListener(event, refresh);
poll();
