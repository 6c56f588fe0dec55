// Calls to `bitdew dashboard`, which passes them on to the master.

/** Move the token out of the address bar, into storage that only this host and port can read. */
export function takeToken() {
  const found = location.hash.match(/^#token=([\w-]+)$/);
  if (!found) return;
  localStorage.setItem("token", found[1]);
  history.replaceState(null, "", "#/jobs");
}

export async function call(method, path, body) {
  const response = await fetch(`/api${path}`, {
    method,
    headers: { Authorization: `Bearer ${localStorage.getItem("token")}` },
    body: body instanceof Blob ? body : JSON.stringify(body),
  }).catch(() => {
    throw new Error("`bitdew dashboard` does not answer: is it still running?");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

export const get = (path, query) =>
  call("GET", query ? `${path}?${new URLSearchParams(query)}` : path);
export const post = (path, body) => call("POST", path, body);

export async function download(job, what) {
  const ticket = await post("/downloads", { job, what });
  Object.assign(document.createElement("a"), { href: `/download/${ticket}`, download: "" }).click();
}
