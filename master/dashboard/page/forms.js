// Labelled fields, and actions that say how they went.

import { h, update } from "./dom.js";

export function field(label, control, hint) {
  control.id = `field-${control.name}`;
  if (hint) control.setAttribute("aria-describedby", `hint-${control.name}`);
  const help = hint && h("span.muted.small", { id: `hint-${control.name}` }, hint);
  return h("div.field", {}, h("label", { for: control.id }, label), control, help);
}

export const input = (name, attributes = {}) =>
  h("input", { name, autocomplete: "off", ...attributes });

export const select = (name, choices, attributes = {}) =>
  h(
    "select",
    { name, ...attributes },
    Object.entries(choices).map(([value, text]) => h("option", { value }, text)),
  );

/** A place for an action's progress and failure. `run` makes a handler that does one at a time. */
export function outcome() {
  const element = h("div.stack", { role: "status" });
  const say = (text) => update(element, text && h("p.muted", {}, text));
  let busy = false;
  const run = (action) => async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = true;
    try {
      await action(say);
      say("");
    } catch (error) {
      update(
        element,
        h("div.card.bad", {}, h("h2", {}, "That did not work"), h("pre", {}, error.message)),
      );
      element.scrollIntoView({ block: "nearest" });
    } finally {
      busy = false;
    }
  };
  return { element, run };
}
