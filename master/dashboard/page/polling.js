// Keeps a view fresh: less often if answers are slow, and not at all while it is hidden.

const LEAST_MS = 2000;
const MOST_MS = 60_000;
const REST_FACTOR = 40;

/** `refresh` returns false when there will be nothing new. Returns a function that runs it now. */
export function poll(refresh, report, signal) {
  let timer;
  let busy = false;
  let again = false;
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
    const rest = Math.min(MOST_MS, Math.max(LEAST_MS, REST_FACTOR * (performance.now() - began)));
    if (again) now();
    else if (more) timer = setTimeout(() => document.hidden || now(), trouble ? LEAST_MS : rest);
  }
  document.addEventListener("visibilitychange", () => document.hidden || now(), { signal });
  now();
  return now;
}
