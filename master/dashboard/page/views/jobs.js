// The grid at a glance, and its jobs.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { count, date, duration, money, percent, plural } from "../format.js";
import { clipped, code, empty, gauge, heading, jobState, small, tile, tiles } from "../parts.js";
import { listing } from "../tables.js";

const COLOURS = { running: "map", done: "good", failed: "bad", cancelled: "spent" };
const DEBUGGING_HINT = /^To run .* under pdb: /;

const COLUMNS = [
  { title: "Job", cell: (j) => [h("a", { href: `#/job/${j.id}` }, clipped(j.name)), small(j.id)] },
  { title: "State", cell: (j) => [jobState(j), small(remark(j) && clipped(remark(j)))] },
  {
    title: "Certified",
    cell: (j) => gauge(j.certified, j.tasks, COLOURS[j.state], percent(j.certified, j.tasks)),
  },
  { title: "Tasks", classes: "number", cell: (j) => count(j.tasks) },
  {
    title: "Disputes",
    classes: "number",
    cell: (j) => h(j.disputes ? "b.warn" : "span.muted", {}, count(j.disputes)),
  },
  { title: "Time", classes: "number", cell: (j) => duration(j.seconds) },
  { title: "Submitted", classes: "number", cell: (j) => [date(j.submitted), small(j.submitter)] },
];

function remark({ waiting, error, remaining_seconds: left }) {
  const cause = error?.split("\n").findLast((line) => line.trim() && !DEBUGGING_HINT.test(line));
  return cause ?? waiting ?? (left !== null && `about ${duration(Math.ceil(left))} left`);
}

export function jobs({ changed }) {
  const figures = h("div");
  const list = listing({
    title: "Latest jobs",
    noun: "jobs",
    columns: COLUMNS,
    search: false,
    changed,
    nothing: () =>
      empty("No jobs yet", "Submit one here, or with ", code("bitdew submit JOB.py INPUT"), "."),
  });
  async function refresh() {
    const [grid, page, rent] = await Promise.all([
      get("/overview"),
      get("/pages/jobs", list.query),
      get("/nodes"),
    ]);
    const { working = 0, idle = 0, paused = 0, offline = 0, banned = 0 } = grid.hosts;
    const { running = 0, done = 0, failed = 0 } = grid.jobs;
    const away = `${count(offline)} offline` + (banned ? `, ${count(banned)} banned` : "");
    update(
      figures,
      tiles(
        tile("Jobs running", count(running), `${count(done)} done, ${count(failed)} failed`),
        tile("Hosts online", count(working + idle + paused), away),
        tile(
          "Slots busy",
          percent(grid.busy_slots, grid.slots),
          `${count(grid.busy_slots)} of ${plural(grid.slots, "slot")}`,
        ),
        tile(
          "Spent",
          money(rent.spent),
          rent.limit ? `of ${money(rent.limit)}` : "nothing may be rented",
        ),
      ),
    );
    list.show(page);
  }
  const submit = h("a.button.primary", { href: "#/submit" }, "Submit a job");
  return { content: [heading("Jobs", submit), figures, list.element], refresh };
}
