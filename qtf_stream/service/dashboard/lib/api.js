// Makes requests to the server. Paths are relative, so that a proxy may add a prefix.

import { toQuery } from "./address.js";

const TOKEN = "qtf-token";
const TIMEOUT = 15_000; // ms; a connection that hangs must end up shown as lost

const MOST_AGE = 5000; // ms of event time, in which places may go stale with no commit

let last = {}; // the last answer is kept until the next commit, so an idle service is seldom asked
let current = {};

export const token = () => sessionStorage.getItem(TOKEN);
export const setToken = (text) => sessionStorage.setItem(TOKEN, text);

export async function getStatus() {
  const status = await request("api/status");
  current = { ...status, step: Math.floor(Date.parse(status.watermark) / MOST_AGE) || 0 };
  return status;
}

export async function get(route, query) {
  const [url, { epoch, revision, step }] = [`api/${route}?${toQuery(query)}`, current];
  const isCurrent = last.answer?.epoch === epoch && last.answer?.revision >= revision;
  if (!(last.url === url && last.step === step && isCurrent))
    last = { url, step, answer: await request(url) };
  return last.answer;
}

/** Fetch JSON, or throw an error with the HTTP `status`, which is 0 if there was no answer. */
async function request(url) {
  let status = 0;
  try {
    const answer = await fetch(url, {
      headers: token() ? { Authorization: `Bearer ${token()}` } : {},
      signal: AbortSignal.timeout(TIMEOUT),
    });
    if (!answer.ok) status = answer.status;
    const body = await answer.json();
    if (!answer.ok) throw new Error(body.error);
    return body;
  } catch (error) {
    throw Object.assign(error, { status });
  }
}
