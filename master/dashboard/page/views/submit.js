// The form that submits a job.

import { call, post } from "../api.js";
import { h } from "../dom.js";
import { bytes } from "../format.js";
import { field, input, outcome, select } from "../forms.js";
import { heading } from "../parts.js";

const CERTIFY = {
  vote: "Vote on every result",
  adaptive: "Sample proven owners",
  trusted: "Trusted hosts only",
  off: "Do not check",
};
const OPTIONS = [
  "range",
  "certify",
  "quorum",
  "chunk-size",
  "chunk-records",
  "task-timeout",
  "deadline",
  "max-cost",
];

const lines = (text) => text.split("\n").filter((line) => line.trim());

async function send({ elements }, say, signal) {
  const [job, inputs, files] = ["job", "inputs", "files"].map((name) => [...elements[name].files]);
  const names = (chosen) => chosen.map((file) => file.name);
  const stored = elements.stored.value.trim();
  const options = [
    ...OPTIONS.map((name) => [name, elements[name].value.trim()]).filter(([, value]) => value),
    ...lines(elements.params.value).map((line) => ["param", line]),
  ];
  if ((inputs.length > 0 || stored !== "") === (elements.range.value !== "")) {
    throw new Error("Give input files or stored data, or else a range.");
  }
  const draft = `/drafts/${await post("/drafts")}`;
  try {
    for (const file of [...job, ...files, ...inputs]) {
      say(`Reading ${file.name} (${bytes(file.size)})…`);
      await call("PUT", `${draft}/${encodeURIComponent(file.name)}`, file);
    }
    say("Cutting the input and sending it to the master…");
    const order = { job: job[0].name, inputs: names(inputs), files: names(files), options };
    const id = await post(draft, { ...order, stored: stored ? [stored] : [] });
    if (!signal.aborted) location.hash = `#/job/${id}`;
  } finally {
    await call("DELETE", draft);
  }
}

export function submit({ signal }) {
  const sending = outcome();
  const several = { type: "file", multiple: true };
  const form = h(
    "form.card",
    { onsubmit: sending.run((say) => send(form, say, signal)) },
    field(
      "Job file",
      input("job", { type: "file", accept: ".py", required: true }),
      "A Python file that defines job. It is loaded on this machine first.",
    ),
    field("Input files", input("inputs", several)),
    h(
      "div.fields",
      {},
      field(
        "Stored data",
        input("stored", { placeholder: "bitdew://NAME" }),
        "Besides the files, or instead.",
      ),
      field(
        "Range",
        input("range", { type: "number", min: 0 }),
        "Instead of both: the records 0 to N−1.",
      ),
    ),
    field(
      "Side files",
      input("files", several),
      "Modules that the job imports, and files that its tasks open.",
    ),
    h(
      "div.fields",
      {},
      field("Certification", select("certify", CERTIFY)),
      field(
        "Quorum",
        input("quorum", { type: "number", min: 2, max: 5, value: 2 }),
        "Owners who must agree.",
      ),
    ),
    h(
      "details",
      {},
      h("summary", {}, "More options"),
      field(
        "Parameters",
        h("textarea", { name: "params", rows: 2, placeholder: "NAME=VALUE" }),
        "One a line.",
      ),
      h(
        "div.fields",
        {},
        field("Chunk size", input("chunk-size"), "Bytes for each map, as in 16MiB."),
        field(
          "Chunk records",
          input("chunk-records", { type: "number", min: 1 }),
          "Records for each map.",
        ),
        field("Task timeout", input("task-timeout"), "As in 10m."),
        field("Deadline", input("deadline"), "As in 2h. Nodes may be rented."),
        field(
          "Max cost",
          input("max-cost", { inputmode: "decimal" }),
          "The most that it may spend.",
        ),
      ),
    ),
    h("div.row", {}, h("button.primary", {}, "Submit")),
    sending.element,
  );
  return { content: [heading("Submit a job"), form] };
}
