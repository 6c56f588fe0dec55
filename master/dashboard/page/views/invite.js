// The form that makes an invite.

import { post } from "../api.js";
import { h } from "../dom.js";
import { field, input, outcome, select } from "../forms.js";
import { heading, small } from "../parts.js";

const ROLES = {
  volunteer: "A volunteer",
  trusted: "A trusted host, never checked",
  submitter: "A submitter",
};

export function invite() {
  const [making, made] = [outcome(), h("div.stack", { role: "status" })];
  async function make() {
    const { owner, role, uses, days } = Object.fromEntries(new FormData(form));
    const [trusted, submitter] = [role === "trusted", role === "submitter"];
    made.replaceChildren();
    const line = await post("/invites", {
      owner,
      trusted,
      submitter,
      uses: +uses,
      seconds: days * 86400,
    });
    const command = `${submitter ? "bitdew login" : "bitdew-volunteer install"} ${line}`;
    async function copy() {
      await navigator.clipboard.writeText(command);
      button.textContent = "Copied";
    }
    const button = h("button", { type: "button", onclick: making.run(copy) }, "Copy");
    const note = small("Send this privately. It is shown only now.");
    made.append(h("pre", {}, command), h("div.row", {}, button, note));
  }
  const form = h(
    "form.card",
    { onsubmit: making.run(make) },
    field(
      "Owner",
      input("owner", { required: true, maxlength: 64 }),
      "One person has one vote, however many hosts they run.",
    ),
    h(
      "div.fields",
      {},
      field("For", select("role", ROLES)),
      field("Uses", input("uses", { type: "number", min: 1, max: 1e6, value: 1, required: true })),
      field(
        "Days until it expires",
        input("days", { type: "number", min: 1, max: 3650, value: 7, required: true }),
      ),
    ),
    h("div.row", {}, h("button.primary", {}, "Make the invite")),
    making.element,
    made,
  );
  return { content: [heading("Make an invite"), form] };
}
