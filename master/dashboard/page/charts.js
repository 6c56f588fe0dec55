// What the charts share: uPlot in a frame that follows its width and the theme, and a tooltip.

import { h, update } from "./dom.js";
import { clock } from "./format.js";

const FONT = "Inter, system-ui, sans-serif";
const TIME_STEPS = [
  0.001,
  0.002,
  0.005,
  0.01,
  0.02,
  0.05,
  0.1,
  0.2,
  0.5,
  1,
  2,
  5,
  10,
  15,
  30,
  ...[1, 2, 5, 10, 15, 30].map((minutes) => minutes * 60),
  ...[1, 2, 4, 6, 12, 24, 48, 120, 240, 1200, 12000].map((hours) => hours * 3600),
];
const dark = matchMedia("screen and (prefers-color-scheme: dark)");
const palette = new Map();
dark.addEventListener("change", () => palette.clear());

export function colour(name) {
  if (!palette.has(name)) {
    palette.set(name, getComputedStyle(document.documentElement).getPropertyValue(`--${name}`));
  }
  return palette.get(name);
}

export const font = (size, weight = 400) => `${weight} ${size}px ${FONT}`;

export const axis = (more) => ({
  font: font(11),
  labelFont: font(12),
  stroke: () => colour("muted"),
  grid: { stroke: () => colour("line"), width: 1 },
  ticks: { show: false },
  ...more,
});

export const timeAxis = (more) =>
  axis({
    size: 26,
    space: 72,
    incrs: TIME_STEPS,
    values: (plot, ticks, index, space, step) => ticks.map((tick) => clock(tick, step)),
    ...more,
  });

/** `options` are uPlot's. `tip` takes a place in the plotting area, and text. */
export function chart(attributes, options, signal) {
  const tooltip = h("div.tip", { "aria-live": "polite" });
  const element = h("div.chart", attributes, tooltip);
  let plot;
  let shown;
  function draw() {
    const width = element.clientWidth;
    if (!shown || !width) return;
    const size = { width, height: shown.height };
    plot ??= new uPlot({ legend: { show: false }, ...options, ...size }, shown.data, element);
    plot.batch(() => {
      plot.setSize(size);
      plot.setData(shown.data);
    });
  }
  const resizing = new ResizeObserver(() => {
    if (element.clientWidth !== plot?.width) requestAnimationFrame(draw);
  });
  resizing.observe(element);
  dark.addEventListener("change", draw, { signal });
  signal?.addEventListener("abort", () => {
    resizing.disconnect();
    plot?.destroy();
    shown = null;
  });
  return {
    element,
    get plot() {
      return plot;
    },
    show(data, height) {
      if (signal?.aborted) return;
      shown = { data, height };
      draw();
    },
    tip(left, top, text) {
      update(tooltip, text);
      if (!text) return;
      const centred = plot.over.offsetLeft + left - tooltip.offsetWidth / 2;
      tooltip.style.left = `${Math.max(0, Math.min(plot.width - tooltip.offsetWidth, centred))}px`;
      tooltip.style.top = `${plot.over.offsetTop + top - tooltip.offsetHeight - 12}px`;
    },
  };
}
