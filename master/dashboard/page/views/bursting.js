// Rented nodes, the money, and the deadlines that it is spent on.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { count, duration, money, plural } from "../format.js";
import {
  card,
  clipped,
  code,
  empty,
  heading,
  meter,
  shares,
  small,
  state,
  swatch,
  tile,
  tiles,
} from "../parts.js";
import { listing, pageOf } from "../tables.js";

const jobLink = (id, text = id) => h("a", { href: `#/job/${encodeURIComponent(id)}` }, text);

const COLUMNS = [
  { title: "Node", cell: (node) => clipped(node.name) },
  { title: "State", cell: (node) => [state(node.state), small(node.detail)] },
  { title: "Site", cell: (node) => clipped(node.site) },
  { title: "Job", cell: (node) => (node.job ? jobLink(node.job) : "any") },
  { title: "Payer", cell: (node) => clipped(node.payer) },
  { title: "Time", classes: "number", cell: (node) => duration(node.seconds) },
  { title: "Cost", classes: "number", cell: (node) => money(node.cost) },
];

function forecast({ id, name, goal, outlook, seconds: run, submitted, spent }) {
  const seconds = Math.max(run, Date.now() / 1000 - submitted); // a deadline counts the master's downtime
  const [left, deadline] = [outlook.seconds ?? 0, goal.deadline];
  const total = Math.max(seconds + left, deadline ?? 0);
  const colour = ["late", "unreachable"].includes(outlook.prospect) ? "bad" : "map";
  const parts = [
    { value: seconds, colour, label: "so far" },
    { value: left, colour, pattern: "hatched", label: "forecast" },
  ];
  const [bar, key] = shares(parts, total, duration);
  const mark = swatch({ colour: "text", pattern: "upright" });
  if (deadline) key.append(h("span", {}, mark, h("b", {}, duration(deadline)), "deadline"));
  key.append(
    h(
      "span",
      {},
      h("b", {}, money(spent)),
      goal.max_cost === null ? "spent" : `spent of ${money(goal.max_cost)}`,
    ),
  );
  return h(
    "div",
    {},
    h("div.row.apart", {}, jobLink(id, name), state(outlook.prospect)),
    h("div.deadline", {}, bar, deadline && h("i", { style: `left: ${(100 * deadline) / total}%` })),
    key,
    h("p.sentence.muted.small", {}, outlook.note),
  );
}

function spending({ spent, reserved, limit, nodes }) {
  const parts = [
    { value: spent, colour: "map", label: "spent" },
    { value: reserved, colour: "backup", pattern: "hatched", label: "reserved" },
    { value: Math.max(0, limit - spent - reserved), colour: "track", rim: "edge", label: "free" },
  ];
  const sites = [...Map.groupBy(nodes, (node) => node.site)].map(([site, rented]) => {
    const cost = rented.reduce((sum, node) => sum + node.cost, 0);
    return [
      clipped(site),
      meter([{ value: cost, colour: "map" }], spent),
      h("span.number", {}, money(cost)),
    ];
  });
  return card(
    "Spending",
    shares(parts, undefined, money),
    sites.length > 0 && h("div.phases", {}, sites),
  );
}

function overview(rent, jobs) {
  const { spent, reserved, limit, nodes, troubles } = rent;
  const inState = (name) => nodes.filter((node) => node.state === name).length;
  const hurried = jobs.filter((job) => job.goal && job.outlook);
  const late = hurried.filter((job) =>
    ["late", "unreachable"].includes(job.outlook.prospect),
  ).length;
  const trouble = ([site, text]) =>
    h("section.card.bad", {}, h("h2", {}, `Trouble at ${site}`), h("pre", {}, text));
  const advice = [
    code("bitdew serve --burst FILE"),
    " sets a budget, and ",
    code("bitdew allowance"),
    " a submitter's share.",
  ];
  const deadlines = card(
    "Deadlines",
    hurried.length ? hurried.map(forecast) : small("No running job has one."),
  );
  return [
    Object.entries(troubles).map(trouble),
    tiles(
      tile("Nodes running", count(inState("running")), `${count(inState("starting"))} starting`),
      tile("Spent", money(spent), `of ${money(limit)}`),
      tile("Reserved", money(reserved), "for leases under way"),
      tile(
        "Late",
        count(late),
        `of ${plural(hurried.length, "job")} in a hurry`,
        late ? "bad" : "",
      ),
    ),
    h(
      "div.columns",
      {},
      limit || spent ? spending(rent) : card("Spending", h("p.muted", {}, advice)),
      deadlines,
    ),
  ];
}

export function bursting({ changed }) {
  const top = h("div.stack");
  const list = listing({
    title: "Nodes",
    noun: "nodes",
    columns: COLUMNS,
    changed,
    nothing: () =>
      empty("Nothing has been rented", "Nodes are rented when a job's deadline needs them."),
  });
  async function refresh() {
    const [rent, jobs] = await Promise.all([get("/nodes"), get("/pages/jobs")]);
    update(top, overview(rent, jobs.rows));
    const stopped = (node) => node.state === "stopped";
    list.show(
      pageOf(
        rent.nodes.toReversed().sort((a, b) => stopped(a) - stopped(b)),
        list.query,
      ),
    );
  }
  return { content: [heading("Bursting"), top, list.element], refresh };
}
