// Tables, and the controls that search, sort and page through long ones.

import { h, update } from "./dom.js";
import { count } from "./format.js";
import { empty } from "./parts.js";

const TYPING_MS = 200;

/** A column is {title, cell(row)}, with perhaps `classes`, and the field to `sort` by. */
export function table(label, columns, rows, order = "") {
  const head = ({ title, classes = "", sort }) => {
    const way = order.startsWith("-") ? "descending" : "ascending";
    const sorted = Boolean(sort) && order.replace("-", "") === sort.replace("-", "");
    const content = sort ? h("button", { "data-sort": sort }, title) : title;
    return h(`th.${classes}`, { scope: "col", "aria-sort": sorted && way }, content);
  };
  const line = (row) =>
    h(
      "tr",
      {},
      columns.map(({ cell, classes = "" }) => h(`td.${classes}`, {}, cell(row))),
    );
  return h(
    "div.scroller",
    { tabindex: 0, role: "group", "aria-label": label },
    h("table", {}, h("thead", {}, h("tr", {}, columns.map(head))), h("tbody", {}, rows.map(line))),
  );
}

export function searchBox(label, query, changed) {
  let timer;
  const oninput = ({ target }) => {
    Object.assign(query, { search: target.value.trim(), offset: 0 });
    clearTimeout(timer);
    timer = setTimeout(changed, TYPING_MS);
  };
  return h("input", {
    type: "search",
    maxlength: 200,
    placeholder: label,
    "aria-label": label,
    oninput,
  });
}

export function pager(noun, query, changed) {
  let total = 0;
  const allowed = (way) => (way < 0 ? query.offset > 0 : query.offset + query.limit < total);
  const button = (text, way) => {
    const onclick = () => {
      if (!allowed(way)) return;
      query.offset = Math.max(0, query.offset + way * query.limit);
      changed();
    };
    return h("button", { "aria-label": `${text} ${noun}`, onclick }, text);
  };
  const [place, back, on] = [h("span.muted"), button("Previous", -1), button("Next", 1)];
  const element = h("div.row.apart", { hidden: true }, place, h("div.row", {}, back, on));
  function show(matches) {
    total = matches;
    const last = Math.min(total, query.offset + query.limit);
    update(
      place,
      `${count(Math.min(last, query.offset + 1))}–${count(last)} of ${count(total)} ${noun}`,
    );
    back.ariaDisabled = !allowed(-1);
    on.ariaDisabled = !allowed(1);
    element.hidden = !allowed(-1) && !allowed(1);
  }
  return { element, show };
}

/** A page of rows that are all at hand. */
export function pageOf(rows, { search = "", offset, limit }, name = (row) => row.name) {
  const matches = rows.filter((row) => name(row).toLowerCase().includes(search.toLowerCase()));
  return { total: matches.length, rows: matches.slice(offset, offset + limit) };
}

/** A card with a page of rows. Its `query` says which, and `changed` is called when that changes. */
export function listing({
  title,
  noun,
  columns,
  nothing,
  changed,
  sort = "",
  limit = 25,
  search = true,
}) {
  const query = { search: "", sort, offset: 0, limit };
  const onclick = ({ target }) => {
    const field = target.dataset.sort;
    if (!field) return;
    const reversed = field.startsWith("-") ? field.slice(1) : `-${field}`;
    Object.assign(query, { sort: query.sort === field ? reversed : field, offset: 0 });
    changed();
  };
  const [body, pages] = [h("div", { onclick }), pager(noun, query, changed)];
  const box = search && searchBox(`Search ${noun}`, query, changed);
  const top = h("div.row.apart", {}, h("h2", {}, title), box);
  const element = h("section.card", { hidden: true }, top, body, pages.element);
  function show({ total, rows }) {
    const none = query.search ? empty("Nothing matches") : nothing();
    update(body, total ? table(title, columns, rows, query.sort) : none);
    if (box) box.hidden = !total && !query.search;
    pages.show(total);
    element.hidden = false;
  }
  return { element, query, show };
}
