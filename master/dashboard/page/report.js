// A job's view, from data that lies in the page itself.

import { h } from "./dom.js";
import { count } from "./format.js";
import { summary } from "./summary.js";
import { pageOf } from "./tables.js";
import { timeline } from "./timeline.js";

const data = JSON.parse(document.querySelector("#timeline").textContent);
const about = summary();
const runs = timeline(show);
const partial = `The first ${data.lanes.length} of ${count(data.hosts)} hosts are in this report.`;

function show() {
  const { total, rows } = pageOf(data.lanes, runs.query, (lane) => lane.host);
  runs.show({ ...data, hosts: total, lanes: rows });
}

document
  .querySelector("main")
  .replaceChildren(
    about.title,
    about.top,
    runs.element,
    about.bottom,
    h(
      "p.muted.small",
      {},
      data.hosts > data.lanes.length && `${partial} `,
      "Written by bitdew report.",
    ),
  );
about.show(data);
show();
