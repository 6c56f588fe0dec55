// Keeps a view fresh: less often if answers are slow, and not at all while it is hidden.

const LEAST_MS = 2000;
const MOST_MS = 60_000;
const REST_FACTOR = 40;

/** `refresh` returns false when there will be nothing new. Returns a function that runs it now. */
export function poll(refresh, report, signal) {
  let timer;
  let busy = false;
  let again = false;
  let took = [0, 0]; // one slow answer must not freeze the page
  async function now() {
    clearTimeout(timer);
    again = busy;
    if (busy || signal.aborted) return;
    busy = true;
    const began = performance.now();
    let more = true;
    let trouble = "";
    try {
      more = (await refresh()) !== false;
    } catch (error) {
      trouble = error.message;
    }
    busy = false;
    if (signal.aborted) return;
    report(trouble);
    took = [...took.slice(1), performance.now() - began];
    const rest = Math.min(MOST_MS, Math.max(LEAST_MS, REST_FACTOR * Math.min(...took)));
    if (again) now();
    else if (more) timer = setTimeout(() => document.hidden || now(), trouble ? LEAST_MS : rest);
  }
  document.addEventListener("visibilitychange", () => document.hidden || now(), { signal });
  now();
  return now;
}
