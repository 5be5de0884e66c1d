// Shows whether the page is live, and asks for the token if the server wants one.

import { setToken, token } from "../lib/api.js";
import { byId, show } from "../lib/dom.js";

const main = document.querySelector("main");

export function showConnection(status) {
  for (const sign of document.querySelectorAll(".simulated")) sign.hidden = !status.simulated;
  main.hidden = status.revision == null;
  main.classList.remove("stale");
  if (status.ready) return setState("good", "Live");
  setState("warn", "Not ready", `The service is not ready: ${status.why_not_ready.join("; ")}.`);
}

export function showFailure(error) {
  if (error.status === 401) return askForToken();
  main.classList.add("stale");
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
