// Shows the view that the address names.

import { get, takeToken } from "./api.js";
import { update } from "./dom.js";
import { poll } from "./polling.js";
import { bursting } from "./views/bursting.js";
import { data } from "./views/data.js";
import { hosts } from "./views/hosts.js";
import { invite } from "./views/invite.js";
import { job } from "./views/job.js";
import { jobs } from "./views/jobs.js";
import { submit } from "./views/submit.js";

// A view takes {id, changed, signal}, and returns its `content` and a `refresh` that fills it.
// Each is listed with the tab that it belongs to.
const VIEWS = new Map([
  ["jobs", [jobs, "jobs"]],
  ["job", [job, "jobs"]],
  ["submit", [submit, "jobs"]],
  ["hosts", [hosts, "hosts"]],
  ["invite", [invite, "hosts"]],
  ["data", [data, "data"]],
  ["bursting", [bursting, "bursting"]],
]);
const [main, trouble, account] = ["main", "#trouble", "#account"].map((s) =>
  document.querySelector(s),
);
let leaving;

function route() {
  takeToken();
  const [, name, id] = location.hash.match(/^#\/(\w+)(?:\/(\w+))?$/) ?? [];
  const [view, tab] = VIEWS.get(name) ?? VIEWS.get("jobs");
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${tab}` ? "page" : null;
  }
  leaving?.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  const { content, refresh = () => false } = view({ id, signal, changed: () => refreshNow() });
  main.replaceChildren(...content);
  main.ariaBusy = true;
  const refreshNow = poll(
    async () => {
      const named = account.textContent || get("/overview").then((o) => update(account, o.account));
      return (await Promise.all([refresh(), named]))[0];
    },
    (message) => {
      update(trouble, message);
      main.ariaBusy = false;
      document.title = `${main.querySelector("h1")?.textContent ?? tab} · bitdew`;
    },
    signal,
  );
}

addEventListener("hashchange", () => {
  route();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
route();
