// How each kind of run looks, and what it is called.

import { h } from "./dom.js";
import { clock, count, duration } from "./format.js";
import { icon } from "./icons.js";
import { swatch } from "./parts.js";

// `rank` decides which mark is drawn where there is room for only one.
export const LOOKS = {
  maps: { label: "map", colour: "map" },
  "map checks": { label: "check of a map", colour: "map-check", rim: "map" },
  folds: { label: "fold", colour: "fold", pattern: "striped" },
  "fold checks": {
    label: "check of a fold",
    colour: "fold-check",
    rim: "fold",
    pattern: "striped",
  },
  unused: { label: "cancelled or void", colour: "spent", pattern: "hatched" },
  backup: { label: "backup", colour: "backup", shape: "triangle", rank: 1 },
  disputed: { label: "disputed", colour: "disputed", shape: "diamond", rank: 2 },
  ruling: { label: "trusted ruling", colour: "ruling", shape: "star", rank: 3 },
  lost: { label: "lost", colour: "text", shape: "cross", rank: 4, atEnd: true },
  failed: { label: "failed", colour: "bad", shape: "alert", rank: 5 },
  refuted: { label: "refuted", colour: "bad", shape: "barred", rank: 6 },
};
const KINDS = { first: "first run", check: "check", backup: "backup", ruling: "trusted ruling" };
const FATES = {
  running: "under way",
  returned: "returned a result",
  failed: "failed",
  lost: "lost with its host",
  abandoned: "given up by its host",
  cancelled: "cancelled",
  disputed: "disputed: another result differed",
  refuted: "refuted: it lost the dispute",
  void: "void: its owner lost a dispute",
};

/** A bar, from the array in which it travels. */
export function readBar([start, end, fold, kind, fate, task, runs]) {
  const phase = fold ? "fold" : "map";
  let look = LOOKS[kind === "check" ? `${phase} checks` : `${phase}s`];
  if (fate === "cancelled" || fate === "void") look = LOOKS.unused;
  const mark = LOOKS[fate === "abandoned" ? "lost" : fate] ?? LOOKS[kind];
  if (mark) look = mark.atEnd ? LOOKS.unused : mark;
  return { start, end, phase, kind, fate, task, runs, look, mark };
}

function taskName([stage, part, number]) {
  if (stage < 0) return "sample";
  return stage ? `fold ${stage}.${number} of partition ${part}` : `map ${number}`;
}

export function describe({ start, end, phase, kind, fate, task, runs }, host) {
  const unnamed = runs > 1 ? `${count(runs)} runs of ${phase}s` : `a ${phase}`;
  return [
    [task ? taskName(task) : unnamed, KINDS[kind]].filter(Boolean).join(", "),
    host,
    FATES[fate],
    `from ${clock(start, 0.1)}, for ${duration(end - start)}`,
  ].join("\n");
}

export const legend = (used) =>
  Object.values(LOOKS)
    .filter((look) => used.has(look))
    .map((look) =>
      h("span", {}, look.shape ? icon(look.shape, look.colour) : swatch(look), look.label),
    );
