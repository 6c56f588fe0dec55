// One job, live, with what can be done to it.

import { download, get, post } from "../api.js";
import { h, update } from "../dom.js";
import { count } from "../format.js";
import { outcome, select } from "../forms.js";
import { small } from "../parts.js";
import { summary } from "../summary.js";
import { timeline } from "../timeline.js";

const LOGS_SHOWN = 200;

export function job({ id, changed, signal }) {
  const [about, runs, acting] = [summary(), timeline(changed, signal), outcome()];
  const format = select(
    "format",
    { jsonl: "JSON lines", tsv: "TSV", csv: "CSV" },
    { "aria-label": "Format" },
  );
  const saving = (tag, text, what) => {
    const save = (say) => {
      say("Preparing the file…");
      return download(id, what ?? format.value);
    };
    return h(tag, { onclick: acting.run(save) }, text);
  };
  async function cancel() {
    if (confirm("Cancel this job? Its work so far is thrown away."))
      await post(`/jobs/${id}/cancel`);
    changed();
  }
  const stop = h("button.danger", { onclick: acting.run(cancel) }, "Cancel job");
  const output = [
    saving("button", "Certificate", "certificate"),
    format,
    saving("button.primary", "Download result"),
  ];
  const actions = h("div.row", {}, saving("button", "Report", "report"), stop, output);
  const top = h("div.row.apart", {}, about.title, actions);
  const all = h(
    "div.stack",
    { hidden: true },
    top,
    acting.element,
    about.top,
    runs.element,
    about.bottom,
    logs(id),
  );

  async function refresh() {
    const data = await get(`/jobs/${id}/timeline`, runs.query);
    const { state, executor } = data.status;
    all.hidden = false;
    stop.hidden = state !== "running";
    for (const control of output) control.hidden = state !== "done" || executor;
    about.show(data);
    runs.show(data);
    return state === "running";
  }
  return { content: [all], refresh };
}

/** They can be megabytes, so they are read when they are opened. */
function logs(id) {
  const [body, reading] = [
    h("div.stack.logs", { tabindex: 0, role: "group", "aria-label": "Logs" }),
    outcome(),
  ];
  async function read() {
    if (!element.open) return;
    const entries = await get(`/jobs/${id}/logs`);
    const entry = ({ task, host, text }) =>
      h("div", {}, small(host ? `${task} on ${host}` : task), h("pre", {}, text));
    update(
      body,
      entries.length > LOGS_SHOWN &&
        small(`The last ${LOGS_SHOWN} of ${count(entries.length)}; bitdew logs prints all.`),
      entries.length
        ? entries.slice(-LOGS_SHOWN).map(entry)
        : small("Its tasks have printed nothing."),
    );
  }
  const element = h(
    "details",
    { ontoggle: reading.run(read) },
    h("summary", {}, "Logs"),
    reading.element,
    body,
  );
  return h("section.card", {}, element);
}
