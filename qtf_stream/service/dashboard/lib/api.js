// Makes requests to the server. Paths are relative, so that a proxy may add a prefix.

const TOKEN = "qtf-token";
const TIMEOUT = 15_000; // ms; a connection that hangs must end up shown as lost

const answers = new Map(); // kept until the next commit, so an idle service is seldom asked
let current;
const commitOf = ({ epoch, revision }) => `${epoch} ${revision}`;

export const token = () => sessionStorage.getItem(TOKEN);
export const setToken = (text) => sessionStorage.setItem(TOKEN, text);

export async function getStatus() {
  const status = await request("api/status");
  if (commitOf(status) !== current) answers.clear();
  current = commitOf(status);
  return status;
}

export async function get(route, query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const url = `api/${route}?${new URLSearchParams(given)}`;
  const answer = answers.get(url) ?? (await request(url));
  if (commitOf(answer) === current) answers.set(url, answer);
  return answer;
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
