// Hosts, and their owners' credit and reputation.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { count, duration } from "../format.js";
import { badge, card, clipped, empty, gauge, heading, shares, small, state } from "../parts.js";
import { listing } from "../tables.js";

const dash = () => h("span.muted", {}, "–");

const HOSTS = [
  { title: "Host", sort: "name", cell: (host) => clipped(host.name) },
  { title: "State", sort: "doing", cell: (host) => [state(host.doing), small(host.reason)] },
  { title: "Busy slots", sort: "-running", cell: busy },
  {
    title: "Speed",
    sort: "-speed",
    classes: "number",
    cell: ({ speed }) => (speed === null ? dash() : `${speed.toFixed(2)}×`),
  },
  { title: "Route", sort: "-route", cell: (host) => host.route || dash() },
  { title: "Owner", sort: "owner", cell: (host) => clipped(host.owner) },
  { title: "Reputation", sort: "-standing", cell: (host) => standing(host.standing) },
];

const OWNERS = [
  { title: "Owner", sort: "name", cell: (owner) => clipped(owner.name) },
  { title: "Reputation", sort: "-standing", cell: (owner) => standing(owner.standing) },
  {
    title: "Credit",
    sort: "-seconds",
    classes: "number",
    cell: (owner) => duration(owner.seconds),
  },
  ...[
    ["Tasks", "tasks"],
    ["Agreed in a row", "clean"],
    ["Jobs lost", "lost"],
    ["Excused", "excused"],
  ].map(([title, key]) => ({
    title,
    sort: `-${key}`,
    classes: "number",
    cell: (o) => count(o[key]),
  })),
];

const STANDINGS = {
  trusted: ["star", "accent"],
  proven: ["tick", "good"],
  unproven: ["ring", "muted"],
  refuted: ["alert", "warn"],
  banned: ["barred", "bad"],
};
const standing = (name) => badge(name, ...STANDINGS[name]);

function busy({ state, running, slots }) {
  const used = Math.min(running, slots);
  return state === "online" && slots ? gauge(used, slots, "map", `${used}/${slots}`) : dash();
}

function mix({ hosts, routes }) {
  const part = (from, label, colour, pattern) => ({
    value: from[label] ?? 0,
    label,
    colour,
    pattern,
  });
  const states = shares([
    part(hosts, "working", "map"),
    part(hosts, "idle", "fold"),
    part(hosts, "paused", "backup", "hatched"),
    part(hosts, "offline", "spent", "hatched"),
    part(hosts, "banned", "bad"),
  ]);
  const ways = shares([
    part(routes, "direct", "map"),
    part(routes, "punched", "fold"),
    part(routes, "relayed", "backup", "hatched"),
  ]);
  return [
    card("State", Object.keys(hosts).length ? states : small("No host has joined.")),
    card(
      "Routes to peers",
      Object.keys(routes).length ? ways : small("No volunteer has needed one yet."),
    ),
  ];
}

export function hosts({ changed }) {
  const inviting = h("a.button.primary", { href: "#/invite", hidden: true }, "Make an invite");
  const summary = h("div.columns");
  const machines = listing({
    title: "Machines",
    noun: "hosts",
    columns: HOSTS,
    sort: "doing",
    changed,
    nothing: () => empty("No hosts yet", "A volunteer joins with an invite from the operator."),
  });
  const owners = listing({
    title: "Credit",
    noun: "owners",
    columns: OWNERS,
    sort: "-seconds",
    limit: 10,
    changed,
    nothing: () =>
      empty("No owners yet", "Owners are credited for certified results when a job ends."),
  });
  async function refresh() {
    const [grid, hostPage, ownerPage] = await Promise.all([
      get("/overview"),
      get("/pages/hosts", machines.query),
      get("/pages/owners", owners.query),
    ]);
    inviting.hidden = !grid.operator;
    update(summary, mix(grid));
    machines.show(hostPage);
    owners.show(ownerPage);
  }
  return {
    content: [heading("Hosts", inviting), summary, machines.element, owners.element],
    refresh,
  };
}
