// Small pieces that the views share.

import { h, keyed, patch, setText } from "./dom.js";
import { NONE } from "./format.js";
import { icon } from "./icons.js";
import { places, reports } from "./reports.js";

export function button(label, onclick, kind = "plain") {
  return h(`button.${kind}`, { type: "button", onclick }, label);
}

export function panel(title, body, ...tools) {
  const head = h("header", h("h2", title), h("div.tools", tools));
  return h("section.panel", { "aria-label": title }, head, body);
}

export function heading(title, ...tools) {
  return h("div.heading", h("h1", title), h("div.tools", tools));
}

export function crumbs(...links) {
  const items = links.map(([text, href]) => [h("a", { href }, text), icon("chevron")]);
  return h("nav.crumbs", { "aria-label": "Breadcrumbs" }, items);
}

/** A shape and a word. `tone` is a health, "unknown", "uncertain" or "busy". */
export function mark(tone, text) {
  return h("span.mark", { "data-tone": tone }, icon(tone), h("span", text));
}

export function notice(tone, ...content) {
  const role = tone === "degraded" ? "alert" : "status";
  return h("div.notice", { "data-tone": tone, role }, icon(tone), h("div", content));
}

export function empty(title, ...more) {
  return h("div.empty", h("strong", title), more);
}

/** A figure with its label. `set(value, note)` fills it. */
export function figure(label, ...more) {
  const [value, note] = [h("div.figure-value", NONE), h("div.figure-note")];
  const attributes = { role: "group", "aria-label": label };
  const element = h("div.figure", attributes, h("div.figure-label", label), value, note, more);
  element.set = (text, small = "") => (setText(value, text), setText(note, small));
  return element;
}

export function searchBox(label, value, oninput) {
  const attributes = {
    type: "search",
    placeholder: label,
    "aria-label": label,
    spellcheck: "false",
  };
  const input = h("input", { ...attributes, value, oninput: () => oninput(input.value.trim()) });
  return h("label.search", icon("search"), input);
}

/** `options` are pairs of a value and its text. */
export function select(label, options, value, onchange) {
  const element = h("select", { "aria-label": label, onchange: () => onchange(element.value) });
  element.offer = (pairs, chosen) => {
    patch(
      element,
      pairs.map(([key, text]) => h("option", { value: key }, text)),
    );
    element.value = chosen;
  };
  element.offer(options, value);
  return element;
}

export const byName = new Intl.Collator("en", { numeric: true }).compare;

export function bridgeSelect(scope, value, onchange) {
  const element = select("Bridge", [], value, (name) => onchange((value = name)));
  let shape = null;
  scope.onTick(() => {
    if (shape === reports.shape) return;
    shape = reports.shape;
    const found = places().map(({ path }) => path.match(/^bridges\/([^/]+)$/)?.[1]);
    const names = [...new Set([...found, value])].filter(Boolean).sort(byName);
    element.offer([["", "All bridges"], ...names.map((name) => [name, name])], value);
  });
  return element;
}

/**
 * `columns` are `[title, cell(item), class]`. `show(items)` changes only the cells that differ,
 * so that focus and selection outlast a refresh.
 */
export function table(columns, whenEmpty, key = (_, index) => index) {
  const cells = (tag, fill) =>
    columns.map(([title, , kind]) => h(tag, { class: kind, "data-title": title }, fill && title));
  const body = h("tbody");
  const rows = keyed(body, () => h("tr", cells("td")));
  const grid = h("table", { hidden: true }, h("thead", h("tr", cells("th", true))), body);
  const nothing = h("div.empty", { hidden: true }, whenEmpty);
  const element = h("div.table", grid, nothing);
  element.show = (items) => {
    const made = rows(items.map(key));
    items.forEach((item, index) => {
      const row = made.get(key(item, index));
      columns.forEach(([, cell], n) => patch(row.cells[n], cell(item)));
    });
    grid.hidden = !items.length;
    nothing.hidden = !grid.hidden;
  };
  return element;
}
