// Shapes in a box of 12 by 12, so that no state is told by its colour alone.

import { h } from "./dom.js";

const DISC = "M6 0a6 6 0 1 0 0 12A6 6 0 0 0 6 0z";

export const SHAPES = {
  dot: "M6 2a4 4 0 1 0 0 8 4 4 0 0 0 0-8z",
  ring: "M6 1.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zm0 1.5a3 3 0 1 1 0 6 3 3 0 0 1 0-6z",
  play: "M2.5 1 11 6l-8.5 5z",
  pause: "M2 1.5h3v9H2zM7 1.5h3v9H7z",
  stop: "M2 2h8v8H2z",
  tick: "m.5 6.5 1.4-1.4 2.5 2.5 5.7-5.8 1.4 1.4-7.1 7.2z",
  cross: "M2.5.8 6 4.3 9.5.8l1.7 1.7L7.7 6l3.5 3.5-1.7 1.7L6 7.7l-3.5 3.5L.8 9.5 4.3 6 .8 2.5z",
  barred: `${DISC}M2.5 5h7v2h-7z`,
  alert: `${DISC}M5.1 2.5h1.8v4.5H5.1zm0 5.5h1.8v1.7H5.1z`,
  triangle: "M6 .8 11.7 11H.3z",
  diamond: "m6 0 6 6-6 6-6-6z",
  star: "m6 0 1.8 4 4.2.5-3.1 2.9.8 4.3L6 9.6l-3.7 2.1.8-4.3L0 4.5 4.2 4z",
};

export const icon = (shape, colour) =>
  h(
    "svg.icon",
    { viewBox: "0 0 12 12", "aria-hidden": "true", style: colour && `color: var(--${colour})` },
    h("path", { d: SHAPES[shape] }),
  );
