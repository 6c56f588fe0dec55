// How many runs were under way at each time, stacked by phase.

import { axis, chart, colour, timeAxis } from "./charts.js";
import { clock, count } from "./format.js";
import { LOOKS } from "./runs.js";

const HEIGHT = 120;
const STACK = ["maps", "map checks", "folds", "fold checks"];

/** `shared` has the options that keep it in line with the timeline. */
export function activityChart(shared, signal) {
  let shown;
  const area = (name) => ({
    paths: uPlot.paths.stepped({ align: 1 }),
    points: { show: false },
    width: 0,
    fill: () => colour(LOOKS[name].colour),
  });
  function setCursor(plot) {
    const { left, top } = plot.cursor;
    const index = Math.floor(plot.posToVal(left, "x") / shown.step);
    const lines = Object.entries(shown.series)
      .filter(([, means]) => means[index] > 0)
      .map(([name, means]) => `${name}: ${+means[index].toFixed(2)}`);
    const text = [`Under way at ${clock(index * shown.step, shown.step)}`, ...lines].join("\n");
    view.tip(left, top, left >= 0 && text);
  }
  const view = chart(
    { role: "img", "aria-label": "Runs under way over time, by phase" },
    {
      cursor: shared.cursor,
      padding: [8, shared.margin, 6, 0],
      scales: {
        x: shared.scale,
        y: { range: (plot, least, most) => [0, Math.max(1, Math.ceil(most))] },
      },
      axes: [
        timeAxis({ size: 0, values: () => [] }),
        axis({
          size: shared.gutter,
          space: 24,
          incrs: [0, 1, 2, 3, 4, 5, 6].flatMap((power) => [1, 2, 5].map((n) => n * 10 ** power)),
          values: (plot, ticks) =>
            ticks.map((n, i) => count(n) + (i === ticks.length - 1 ? " at once" : "")),
        }),
      ],
      series: [{}, ...STACK.toReversed().map(area)],
      hooks: { setCursor: [setCursor], setSelect: [shared.select] },
    },
    signal,
  );
  function show(activity, seconds) {
    shown = activity;
    const steps = activity.series.maps.length;
    const times = Array.from({ length: steps + 1 }, (_, n) => Math.min(seconds, n * activity.step));
    let below = times.map(() => 0);
    const layers = STACK.map((name) => {
      below = below.map((sum, n) => sum + (activity.series[name]?.[Math.min(n, steps - 1)] ?? 0));
      return below;
    });
    view.show([times, ...layers.reverse()], HEIGHT);
  }
  return { element: view.element, show };
}
