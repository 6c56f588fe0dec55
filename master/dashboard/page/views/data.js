// Named data: its attributes, and whether it has the copies that they ask for.

import { get } from "../api.js";
import { h, update } from "../dom.js";
import { bytes, count, date, plural } from "../format.js";
import { badge, clipped, code, empty, heading, small, tile, tiles } from "../parts.js";
import { listing, pageOf } from "../tables.js";

const EVERY_HOST = -1;
const ROOT = "/";

const COLUMNS = [
  {
    title: "Name",
    cell: (d) => [
      d.name === ROOT ? h("i", {}, "Everything else") : clipped(d.name),
      small(`${plural(d.files, "file")}, ${plural(d.chunks, "chunk")}`),
    ],
  },
  { title: "Health", cell: (d) => [health(d), small(d.unmet)] },
  { title: "Replicas", classes: "number", cell: replicas },
  { title: "Size", classes: "number", cell: (d) => bytes(d.size) },
  { title: "Held by", cell: holders },
  { title: "Attributes", cell: (d) => attributes(d).join(", ") || h("span.muted", {}, "–") },
];

const atMaster = (d) => d.at_master >= d.chunks;
const unreachable = (d) =>
  !d.replicas && !atMaster(d) && ["peers", "master"].includes(d.attributes.protocol);
const short = (d) => Boolean(d.unmet) || (d.chunks > 0 && d.replicas < d.attributes.replica);

function health(d) {
  if (unreachable(d)) return badge("at risk", "cross", "bad");
  return short(d) ? badge("short", "alert", "warn") : badge("healthy", "tick", "good");
}

function replicas({ replicas: live, attributes: { replica } }) {
  return count(live) + (replica ? ` of ${replica === EVERY_HOST ? "all" : count(replica)}` : "");
}

function holders(d) {
  if (!d.chunks) return h("span.muted", {}, "–");
  const hosts = Object.keys(d.hosts).length;
  const master = d.at_master > 0 && (atMaster(d) ? "the master" : "the master (part)");
  return [hosts > 0 && plural(hosts, "host"), master].filter(Boolean).join(", ") || "nobody online";
}

function attributes({ attributes: a, expires }) {
  return [
    a.private && "private",
    a.master_copy && "master copy",
    !a.fault_tolerant && "not fault-tolerant",
    a.affinity && `follows ${a.affinity}`,
    a.pin && `pinned to ${a.pin}`,
    a.distrib && `at most ${plural(a.distrib, "chunk")} a host`,
    typeof a.lifetime === "string" && `lives as long as ${a.lifetime}`,
    expires && `until ${date(expires)}`,
    a.protocol !== "peers" && `by ${a.protocol}`,
  ].filter(Boolean);
}

const sum = (rows, key) => rows.reduce((total, d) => total + d[key], 0);

/** The root counts all that is below it. Its row is for what has no attributes of its own. */
function rest(root, named) {
  const names = new Set(named.map((d) => d.name));
  const inner = ({ name }) => [...name.matchAll("/")].some((s) => names.has(name.slice(0, s.index)));
  const outermost = named.filter((d) => !inner(d));
  const [size, files] = ["size", "files"].map((key) => root[key] - sum(outermost, key));
  return files > 0 || root.chunks > 0 ? [{ ...root, size, files }] : [];
}

export function data({ changed }) {
  const figures = h("div");
  const list = listing({
    title: "Collections",
    noun: "names",
    columns: COLUMNS,
    changed,
    nothing: () =>
      empty(
        "You have stored no data",
        code("bitdew put PATH NAME --replica 2"),
        " keeps some on volunteers.",
      ),
  });
  async function refresh() {
    const { root, named } = await get("/names");
    const all = [...rest(root, named), ...named];
    const worry = (d) => (unreachable(d) ? 2 : +short(d));
    const [few, none] = [1, 2].map((level) => all.filter((d) => worry(d) === level).length);
    update(
      figures,
      tiles(
        tile("Names", count(named.length), plural(root.files, "file")),
        tile("Size", bytes(root.size), plural(sum(all, "chunks"), "chunk")),
        tile("Short", count(few), "with too few copies", few ? "warn" : ""),
        tile("At risk", count(none), "may lack a live copy", none ? "bad" : ""),
      ),
    );
    list.show(
      pageOf(
        all.sort((a, b) => worry(b) - worry(a)),
        list.query,
      ),
    );
  }
  return { content: [heading("Data"), figures, list.element], refresh };
}
