// What is said of one job in words and figures.

import { h, update } from "./dom.js";
import { bytes, count, date, duration, money, percent, plural } from "./format.js";
import { card, jobState, meter, shares, tile, tiles } from "./parts.js";
import { table } from "./tables.js";

const SKIPPED_SHOWN = 100;

export function summary() {
  const [title, top, bottom] = [h("div"), h("div.stack"), h("div.stack")];
  function show({ status: job, phases, notes }) {
    update(
      title,
      h("div.row.pill", {}, h("h1", {}, job.name), jobState(job)),
      h(
        "p.muted",
        {},
        `Job ${job.id} · `,
        h("bdi", {}, job.submitter),
        ` · ${date(job.submitted)}`,
        job.retained?.until && ` · expires ${date(job.retained.until)}`,
      ),
    );
    update(
      top,
      notices(job),
      figures(job),
      h("div.columns", {}, phases.length > 0 && progress(phases), certification(job, notes)),
    );
    update(bottom, extras(job));
  }
  return { title, top, bottom, show };
}

function notices({ error, waiting, outlook }) {
  const notice = (tone, text) => h(`div.card.${tone}`, {}, h("p.sentence", {}, text));
  return [
    error && h("section.card.bad", {}, h("h2", {}, "Why it failed"), h("pre", {}, error)),
    waiting && notice("warn", waiting),
    outlook &&
      notice(["late", "unreachable"].includes(outlook.prospect) ? "warn" : "", outlook.note),
  ];
}

function figures(job) {
  const { certified, tasks, remaining_seconds: left, refuted } = job;
  const time =
    job.state === "running"
      ? tile(
          "Remaining",
          left === null ? "–" : duration(Math.ceil(left)),
          `after ${duration(job.seconds)}`,
        )
      : tile("Time", duration(job.seconds), `${bytes(job.relayed_bytes)} through the master`);
  const losers = refuted.length ? `${plural(refuted.length, "owner")} refuted` : "nobody refuted";
  return tiles(
    tile("Certified", percent(certified, tasks), `${count(certified)} of ${plural(tasks, "task")}`),
    time,
    tile("Runs", count(job.runs), plural(job.backups, "backup")),
    tile("Disputes", count(job.disputes), losers, job.disputes ? "warn" : ""),
    job.spent > 0 && tile("Cost", money(job.spent), "for rented nodes"),
  );
}

function progress(phases) {
  const line = ({ name, tasks, certified }) => [
    h("span", {}, name),
    meter(
      [{ value: certified, colour: ["Sample", "Maps"].includes(name) ? "map" : "fold" }],
      tasks,
    ),
    h("span.number.muted", {}, `${count(certified)} / ${count(tasks)}`),
  ];
  return card("Progress", h("div.phases", {}, phases.map(line)));
}

function certification({ checks, state }, notes) {
  const ways = state === "done" &&
    checks && [
      { value: checks.agreed, colour: "map", label: "by vote" },
      { value: checks.trusted, colour: "ruling", label: "by a trusted slot", pattern: "hatched" },
      { value: checks.unchecked, colour: "spent", label: "unchecked" },
    ];
  const lines = notes.length ? notes : ["no output was released"];
  return card(
    "Certification",
    ways && shares(ways),
    h(
      "ul",
      {},
      lines.map((line) => h("li", {}, line)),
    ),
  );
}

function extras({ counters, skipped }) {
  const pairs = (title, first, second, rows, classes) =>
    rows.length > 0 &&
    card(
      title,
      table(
        title,
        [
          { title: first, cell: (row) => row[0] },
          { title: second, cell: (row) => row[1], classes },
        ],
        rows,
      ),
    );
  const totals = Object.entries(counters).map(([name, total]) => [name, count(total)]);
  return [
    pairs("Counters", "Counter", "Total", totals, "number"),
    pairs(
      `Skipped records (${count(skipped.length)})`,
      "Where",
      "Why",
      skipped.slice(0, SKIPPED_SHOWN),
    ),
  ];
}
