// The card with a job's runs by host: zooming, paging, and reading runs by pointer or by key.

import { activityChart } from "./activity.js";
import { chart, timeAxis } from "./charts.js";
import { h, update } from "./dom.js";
import { layOut, paint } from "./lanes.js";
import { empty } from "./parts.js";
import { describe, legend, LOOKS } from "./runs.js";
import { pager, searchBox } from "./tables.js";

const AXIS_HEIGHT = 26;
const REACH = 6;
const NARROWEST = 0.01;
const HELP =
  "Drag to zoom. With the keyboard: arrows go from run to run, + and − zoom, 0 shows all.";
const WITHHELD =
  "Until the job ends, only ended runs are shown, without their tasks or who checked whom.";

/** Its `query` says which lanes and times it wants, and `changed` is called when that changes. */
export function timeline(changed, signal) {
  const query = { search: "", offset: 0, limit: 20 };
  let lanes = [];
  let seconds = 1;
  let chosen = null; // {lane, bar}
  const range = () => [query.since ?? 0, query.until ?? seconds];

  function zoomTo(since, until) {
    const width = Math.max(NARROWEST, until - since);
    query.since = Math.max(0, Math.min(since, seconds - width));
    query.until = query.since + width;
    if (width >= seconds) for (const key of ["since", "until"]) delete query[key];
    changed();
  }

  function zoomBy(factor) {
    const [since, until] = range();
    const middle = chosen ? (chosen.bar.start + chosen.bar.end) / 2 : (since + until) / 2;
    const half = Math.min(seconds, ((until - since) * factor) / 2);
    zoomTo(middle - half, middle + half);
  }

  const shared = {
    margin: 20,
    gutter: (plot) => (plot.width < 600 ? 76 : 168),
    scale: { time: false, range },
    cursor: {
      y: false,
      points: { show: false },
      drag: { setScale: false },
      bind: { dblclick: () => null },
    },
    select(plot) {
      const { left, width } = plot.select;
      plot.setSelect({ width: 0, height: 0 }, false);
      choose();
      if (width > REACH) zoomTo(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
    },
  };

  function point(plot) {
    const { left, top } = plot.cursor;
    if (left < 0 && chosen) return;
    const lane = left >= 0 && lanes.find((each) => top < each.top + each.height);
    const distance = (bar) =>
      Math.max(0, plot.valToPos(bar.start, "x") - left, left - plot.valToPos(bar.end, "x")) +
      Math.max(0, bar.top - top, top - bar.top - bar.height);
    const bar = lane && least(lane.bars, distance);
    runs.tip(left, bar?.top, bar && distance(bar) < REACH && describe(bar, lane.host));
  }

  function choose(lane, bar) {
    chosen = bar ? { lane, bar } : null;
    runs.plot?.redraw(false);
    if (!bar) return runs.tip();
    runs.tip(runs.plot.valToPos((bar.start + bar.end) / 2, "x"), bar.top, describe(bar, lane.host));
  }

  function move(across, down) {
    const filled = lanes.filter((lane) => lane.bars.length);
    if (!chosen) return choose(filled[0], filled[0]?.bars[0]);
    const lane = filled[filled.indexOf(chosen.lane) + down] ?? chosen.lane;
    const beside = lane.bars[lane.bars.indexOf(chosen.bar) + across];
    const [since, until] = range();
    if (across && !beside)
      return zoomTo(...[since, until].map((t) => t + (across * (until - since)) / 4));
    const bar = across ? beside : nearest(lane, chosen.bar);
    choose(lane, bar);
    if (bar.end < since || bar.start > until) zoomTo(bar.start, bar.start + until - since);
  }

  const KEYS = {
    ArrowLeft: () => move(-1, 0),
    ArrowRight: () => move(1, 0),
    ArrowUp: () => move(0, -1),
    ArrowDown: () => move(0, 1),
    "+": () => zoomBy(0.5),
    "=": () => zoomBy(0.5),
    "-": () => zoomBy(2),
    0: () => zoomBy(Infinity),
    Escape: () => choose(),
  };
  function onkeydown(event) {
    if (!KEYS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    KEYS[event.key]();
  }

  const activity = activityChart(shared, signal);
  const runs = chart(
    {
      tabindex: 0,
      role: "application",
      "aria-label": `Runs by host. ${HELP}`,
      onkeydown,
      onblur: () => choose(),
    },
    {
      cursor: { ...shared.cursor, x: false },
      padding: [0, shared.margin, 0, shared.gutter],
      scales: { x: shared.scale, y: { range: [0, 1] } },
      axes: [timeAxis({ size: AXIS_HEIGHT }), { show: false }],
      series: [{}, { show: false }],
      hooks: {
        draw: [(plot) => paint(plot, lanes, chosen?.bar)],
        setCursor: [point],
        setSelect: [shared.select],
      },
    },
    signal,
  );
  const button = (text, label, factor) =>
    h("button", { "aria-label": label, onclick: () => zoomBy(factor) }, text);
  const controls = h(
    "div.row",
    {},
    searchBox("Search hosts", query, changed),
    h(
      "div.row",
      {},
      button("+", "Zoom in", 0.5),
      button("−", "Zoom out", 2),
      button("All", "Show all", Infinity),
    ),
  );
  const [key, none, hint] = [h("div.legend"), h("div"), h("p.muted.small")];
  const pages = pager("hosts", query, changed);
  const charts = h("div", { ondblclick: () => zoomBy(Infinity) }, activity.element, runs.element);
  const top = h("div.row.apart", {}, h("h2", {}, "Timeline"), controls);

  function show(data) {
    seconds = Math.max(NARROWEST, data.status.seconds);
    lanes = layOut(data.lanes);
    const active = Object.keys(data.activity.series).filter((name) =>
      data.activity.series[name].some(Boolean),
    );
    const looks = lanes.flatMap((lane) => lane.bars.flatMap((bar) => [bar.look, bar.mark]));
    const blank = !lanes.length && !active.length && !query.search;
    controls.hidden = charts.hidden = key.hidden = blank;
    none.hidden = lanes.length > 0;
    const why = data.status.executor && "An executor's calls are not recorded.";
    update(none, empty(query.search ? "No host matches" : "No runs to show", why));
    update(key, legend(new Set([...looks, ...active.map((name) => LOOKS[name])])));
    update(hint, data.withheld && `${WITHHELD} `, !blank && HELP);
    pages.show(data.hosts);
    activity.show(data.activity, seconds);
    const height = lanes.reduce((sum, lane) => sum + lane.height, 1);
    runs.show(
      [
        [0, seconds],
        [0, 0],
      ],
      height + AXIS_HEIGHT,
    );
    const lane = chosen && lanes.find(({ host }) => host === chosen.lane.host);
    if (chosen) choose(lane, lane && nearest(lane, chosen.bar));
  }
  return {
    element: h("section.card", {}, top, key, charts, none, pages.element, hint),
    query,
    show,
  };
}

const least = (items, measure) =>
  items.reduce((best, item) => (best && measure(best) <= measure(item) ? best : item), undefined);
const nearest = (lane, to) => least(lane.bars, (bar) => Math.abs(bar.start - to.start));
