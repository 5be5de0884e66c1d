// Shows whether the page is live, and asks for the token if the server wants one.

import { setToken, token } from "../lib/api.js";
import { byId, show } from "../lib/dom.js";
import { count } from "../lib/format.js";

const main = document.querySelector("main");

const LAG_SECONDS = 10; // of claims that wait in Kafka, before the page says so,
const LEAST_LAG = 1000; // if they are at least so many

/** `failure` is that of the page's own last request, if it failed. */
export function showConnection({ simulated, ready, why_not_ready: why, lag, ...status }, failure) {
  if (!byId("login").hidden) return;
  byId("simulated").hidden = !simulated;
  main.hidden = status.revision == null;
  main.classList.toggle("outdated", Boolean(failure));
  if (!ready) return setState("warn", "Not ready", `The service is not ready: ${why.join("; ")}.`);
  if (failure)
    return setState("bad", "Not shown", `This page cannot be shown: ${failure.message}.`);
  if (lag > Math.max(LEAST_LAG, LAG_SECONDS * status.claims_per_second)) {
    return setState(
      "warn",
      "Behind",
      `${count(lag)} messages in Kafka are unread, so these values are behind.`,
    );
  }
  setState("good", "Live");
}

export function showFailure(error) {
  if (error.status === 401) return askForToken();
  main.classList.add("outdated");
  const cause = error.status ? `The service answered ${error.status}.` : "The connection is lost.";
  setState("bad", "Offline", `${cause} What you see is out of date. Trying again…`);
}

function setState(tone, state, notice) {
  byId("state").className = `tag ${tone}`;
  byId("notice").className = tone;
  show(byId("state"), state);
  show(byId("notice"), notice);
}

function askForToken() {
  setState("warn", "Locked");
  main.hidden = true;
  byId("login").hidden = false;
  byId("refused").hidden = !token();
  byId("token").focus();
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(byId("token").value.trim());
  event.target.reset();
  event.target.hidden = true;
  setState("", "Connecting");
});
