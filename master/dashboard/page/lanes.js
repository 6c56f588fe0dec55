// Lays out and paints hosts' runs on a uPlot canvas.

import { colour, font } from "./charts.js";
import { SHAPES } from "./icons.js";
import { readBar } from "./runs.js";

const MOST_ROWS = 8;
const MARK = 12;
const PATHS = Object.fromEntries(Object.entries(SHAPES).map(([name, d]) => [name, new Path2D(d)]));

/** Runs that overlap on one host get rows of their own. All measures are CSS pixels. */
export function layOut(lanes) {
  let top = 0;
  return lanes.map((lane) => {
    const bars = lane.bars.map(readBar);
    const ends = [];
    for (const bar of bars) {
      bar.row = bar.end > bar.start ? ends.findIndex((end) => end <= bar.start + 1e-6) : 0;
      if (bar.row < 0)
        bar.row = ends.length < MOST_ROWS ? ends.length : ends.indexOf(Math.min(...ends));
      ends[bar.row] = Math.max(bar.end, ends[bar.row] ?? 0);
    }
    const pitch = Math.max(7, Math.floor(18 / Math.max(1, ends.length)) + 3 * (ends.length > 1));
    const height = Math.max(1, ends.length) * pitch + 8;
    for (const bar of bars)
      Object.assign(bar, { top: top + 5 + bar.row * pitch, height: pitch - 2 });
    top += height;
    return { ...lane, bars, top: top - height, height };
  });
}

export function paint(plot, lanes, chosen) {
  const { ctx, bbox } = plot;
  const ratio = uPlot.pxRatio;
  const [gutter, width] = [bbox.left / ratio, bbox.width / ratio];
  const x = (time) => Math.max(-9, Math.min(width + 9, plot.valToPos(time, "x")));
  ctx.save();
  ctx.setTransform(ratio, 0, 0, ratio, bbox.left, bbox.top);
  for (const lane of lanes) label(ctx, lane, gutter, width);
  ctx.save();
  ctx.beginPath();
  ctx.rect(0, 0, width, bbox.height / ratio);
  ctx.clip();
  const bars = lanes.flatMap((lane) => lane.bars);
  for (const bar of bars) if (!bar.mark) box(ctx, bar, x(bar.start), x(bar.end));
  for (const bar of bars) if (bar.mark) box(ctx, bar, x(bar.start), x(bar.end));
  ctx.restore();
  for (const lane of lanes) marks(ctx, lane, x, width);
  if (chosen) {
    Object.assign(ctx, { strokeStyle: colour("text"), lineWidth: 2 });
    const [left, right] = [Math.max(0, x(chosen.start)), Math.min(width, x(chosen.end))];
    ctx.strokeRect(left - 2, chosen.top - 2, right - left + 4, chosen.height + 4);
  }
  ctx.restore();
}

function label(ctx, lane, gutter, width) {
  ctx.fillStyle = colour("line");
  ctx.fillRect(-gutter, lane.top, gutter + width, 1);
  Object.assign(ctx, { font: font(12), textAlign: "left", textBaseline: "middle" });
  const note = lane.trusted && gutter > 100 ? " · trusted" : "";
  const letters = [...lane.host];
  let text = lane.host;
  while (letters.length > 1 && ctx.measureText(text + note).width > gutter - 10) {
    letters.pop();
    text = `${letters.join("")}…`;
  }
  const middle = lane.top + lane.height / 2 + 1;
  ctx.fillStyle = colour("text");
  ctx.fillText(text, -gutter, middle);
  ctx.fillStyle = colour("muted");
  ctx.fillText(note, ctx.measureText(text).width - gutter, middle);
}

function box(ctx, { look, top, height }, start, end) {
  const left = Math.round(start);
  const full = Math.round(end) - left;
  const width = Math.max(1, full > 3 ? full - 1 : full);
  const rim = look.pattern === "hatched" ? look.colour : look.rim;
  const inset = rim && width > 3 ? 1 : 0;
  if (inset) {
    ctx.fillStyle = colour(rim);
    ctx.fillRect(left, top, width, height);
  }
  ctx.fillStyle = colour(look.pattern === "hatched" && inset ? "card" : look.colour);
  ctx.fillRect(left + inset, top + inset, width - 2 * inset, height - 2 * inset);
  if (look.pattern === "striped") {
    ctx.fillStyle = colour("card");
    ctx.fillRect(left + inset, top + Math.floor(height / 2), width - 2 * inset, 1);
  } else if (look.pattern === "hatched" && inset) {
    ctx.beginPath();
    for (let at = 4; at < width + height; at += 4) {
      ctx.moveTo(left + Math.min(at, width), top + Math.max(0, at - width));
      ctx.lineTo(left + Math.max(0, at - height), top + Math.min(at, height));
    }
    Object.assign(ctx, { strokeStyle: colour(look.colour), lineWidth: 1 });
    ctx.stroke();
  }
}

function marks(ctx, lane, x, width) {
  const placed = [];
  for (const bar of lane.bars.filter((b) => b.mark).sort((a, b) => b.mark.rank - a.mark.rank)) {
    const [start, end] = [Math.max(0, x(bar.start)), Math.min(width, x(bar.end))];
    const [left, top] = [bar.mark.atEnd ? end : (start + end) / 2, bar.top + bar.height / 2];
    const crowded = placed.some(([l, t]) => Math.abs(l - left) < MARK && Math.abs(t - top) < MARK);
    if (crowded || start > end) continue;
    placed.push([left, top]);
    ctx.save();
    ctx.translate(left - MARK / 2, top - MARK / 2);
    Object.assign(ctx, { strokeStyle: colour("card"), lineWidth: 3, lineJoin: "round" });
    ctx.stroke(PATHS[bar.mark.shape]);
    ctx.fillStyle = colour(bar.mark.colour);
    ctx.fill(PATHS[bar.mark.shape]);
    ctx.restore();
  }
}
