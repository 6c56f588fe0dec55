// The small pieces that views are made of.

import { h } from "./dom.js";
import { count } from "./format.js";
import { icon } from "./icons.js";

const STATES = {
  running: ["play", "accent"],
  working: ["play", "accent"],
  waiting: ["pause", "warn"],
  paused: ["pause", "warn"],
  done: ["tick", "good"],
  idle: ["dot", "good"],
  failed: ["cross", "bad"],
  banned: ["barred", "bad"],
  cancelled: ["stop", "muted"],
  stopped: ["stop", "muted"],
  "on time": ["tick", "good"],
  late: ["alert", "warn"],
  unreachable: ["cross", "bad"],
};

export const badge = (text, shape, tone) => h(`span.badge.${tone}`, {}, icon(shape), text);
export const state = (name) => badge(name, ...(STATES[name] ?? ["ring", "muted"]));
export const jobState = (job) =>
  state(job.state === "running" && job.waiting ? "waiting" : job.state);

export const card = (title, ...content) => h("section.card", {}, h("h2", {}, title), content);
export const heading = (title, ...actions) => h("div.row.apart", {}, h("h1", {}, title), actions);
export const empty = (title, ...advice) => h("p.empty", {}, h("strong", {}, title), advice);
export const code = (text) => h("code", {}, text);
export const small = (text) => text && h("div.muted.small", {}, text);
export const clipped = (text) => h("bdi.clip", { title: text }, text);

export const tile = (label, figure, note, tone = "") =>
  h(
    "div.tile",
    {},
    h("dt", {}, label),
    h(`dd.figure.${tone}`, {}, figure),
    h("dd.muted", {}, note),
  );
export const tiles = (...all) => h("dl.tiles", {}, all);

/** Each part is {value, colour}, and perhaps a `pattern`. The figures must be beside it as text. */
export function meter(parts, total, size = "") {
  const piece = ({ value, colour, pattern = "" }) =>
    h(`span.${pattern}`, { style: `width: ${(100 * value) / total}%; --paint: var(--${colour})` });
  return h(`div.meter.${size}`, {}, parts.filter((part) => part.value > 0).map(piece));
}

export const gauge = (value, total, colour, text) =>
  h("div.gauge", {}, meter([{ value, colour }], total), h("span.number", {}, text));

export const swatch = ({ colour, pattern = "", rim }) =>
  h(`span.swatch.${pattern}`, {
    style: `--paint: var(--${colour})` + (rim ? `; --rim: var(--${rim})` : ""),
  });

/** A tall meter with its legend. Each part also has a `label`. */
export function shares(
  parts,
  total = parts.reduce((sum, part) => sum + part.value, 0),
  show = count,
) {
  const entry = (part) => h("span", {}, swatch(part), h("b", {}, show(part.value)), part.label);
  return [
    meter(parts, total, "tall"),
    h("div.legend", {}, parts.filter((p) => p.value).map(entry)),
  ];
}
