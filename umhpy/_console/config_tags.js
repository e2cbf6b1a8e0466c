// The table in which a bridge's tags are edited.

import { route } from "./api.js";
import { editItem, Items } from "./config_items.js";
import { changePill, lockNote } from "./config_parts.js";
import { lockedTagKeys, tagLock } from "./config_rights.js";
import { h, patch, setText } from "./dom.js";
import { enteredText, iconButton, PLAIN_TEXT } from "./fields.js";
import { schemaForm } from "./form.js";
import { capitalize, formatCount, formatInteger } from "./format.js";
import { icon } from "./icons.js";
import { button, emptyState, panel, searchBox } from "./parts.js";
import { choicesOf, labelOf, shapesOf, typedValue } from "./schema.js";
import { asMapping, isMapping, settingText, withValue } from "./settings.js";

/** The keys that get a column, if the driver's tags have them. The others are in a dialog. */
const COLUMNS = ["address", "field", "type", "scale", "unit"];
const PAGE = 50;

/** @param {string[]} causes @param {number} width @param {string} name */
export const problemRow = (causes, width, name) =>
  causes.length > 0 &&
  h(
    "tr.problem-row",
    { "data-key": name },
    h(
      "td",
      { colspan: width },
      causes.map((text) => h("p.field-problem", icon("degraded"), capitalize(text))),
    ),
  );

/** The buttons that edit and remove an item. @param {Items} items @param {string} name @param {() => void} open */
export function itemButtons(items, name, open, lock = "") {
  /** @param {MouseEvent} [event] */
  function toggle(event) {
    const panel = /** @type {Element | undefined} */ (event?.currentTarget)?.closest(".panel");
    items.toggle(name);
    // A new item's row is gone now.
    if (document.activeElement === document.body)
      /** @type {HTMLElement | null} */ (panel?.querySelector("header .primary"))?.focus();
  }
  const isThere = items.has(name);
  const edit = iconButton(`Edit ${name}`, "pen", open);
  edit.disabled = !isThere;
  const remove = lock
    ? iconButton(`Why ${name} is locked`, "lock", open)
    : iconButton(`${isThere ? "Remove" : "Keep"} ${name}`, isThere ? "trash" : "undo", toggle);
  return h("td.row-buttons", edit, remove);
}

/** Says which items are not in the table. @param {import("./config_entry.js").Entry} bridge @param {string} section @param {string} noun */
export function inheritedNote({ inherited }, section, noun) {
  const count = Object.keys(asMapping(inherited[section])).length;
  return count > 0 && h("p", `It also has ${formatCount(count, noun)} from its template.`);
}

/** The entries of the bridge's `tags_file`. @param {import("./config_entry.js").Entry} bridge */
export const listsOf = ({ edit, path, inherited }) =>
  [edit.get([...path, "tags_file"]) ?? inherited.tags_file ?? []].flat();

/** @param {import("./config_entry.js").Entry} bridge @returns {import("./config_edits.js").Page} */
export function tagTable(bridge) {
  const { edit, path } = bridge;
  /** @type {JsonSchema} */
  const schema = bridge.protocol?.tag ?? {};
  const { properties = {}, required = [] } = schema;
  const items = new Items(bridge, "tags");
  const columns = [...new Set([...required, ...COLUMNS])]
    .filter((key) => Object.hasOwn(properties, key))
    .map((key) => ({ key, shape: shapesOf(properties[key], schema)[0] }));
  const [body, count] = [h("div"), h("span.dim")];
  let [filter, limit] = ["", PAGE];
  /** @type {Map<string, string[]>} */
  let causes = new Map();
  /** The rows stay as they are while their cells are edited. @type {string[]} */
  let shown = [];
  /** @type {Set<string> | undefined} */
  let matching;

  /** @param {string} name */
  const open = (name) =>
    editItem(
      items,
      name,
      (keys, oninput) =>
        schemaForm(schema, keys, {
          locked: lockedTagKeys(bridge, name, Object.keys(properties)),
          oninput,
        }),
      tagLock(bridge, name),
    );

  /** @param {string} name @param {(typeof columns)[number]} column */
  function cell(name, { key, shape }) {
    const value = items.keys(name)[key];
    const text = settingText(value);
    /** @param {Event} event */
    function oninput(event) {
      const entered = enteredText(event).trim();
      const typed = entered ? typedValue(entered, shape?.types ?? []) : undefined;
      items.set(name, asMapping(withValue(items.keys(name), [key], typed)));
    }
    const attributes = {
      "aria-label": `${labelOf(key)} of ${name}`,
      "aria-invalid": causes.get(name)?.some((cause) => cause.startsWith(`${key}:`)) && "true",
      // A list of addresses is edited in the dialog.
      disabled:
        !items.has(name) ||
        Boolean(tagLock(bridge, name)) ||
        (typeof value === "object" && value !== null),
      oninput,
    };
    if (shape?.kind !== "choice") return h("input", { ...PLAIN_TEXT, ...attributes, value: text });
    const options = [...new Set(["", ...choicesOf(shape).map(String), text])].map((each) =>
      h("option", { value: each, selected: each === text }, each || "Default"),
    );
    return h("select", { ...attributes, "data-unset": !text }, options);
  }

  /** @param {string} name */
  function row(name) {
    const keys = items.keys(name);
    const more = Object.keys(keys).filter((key) => !columns.some((column) => column.key === key));
    return [
      h(
        "tr",
        { "data-key": name, "data-removed": !items.has(name) },
        h(
          "th",
          { scope: "row" },
          h("span.beside", h("span.item-name", name), changePill(edit, [...items.path, name])),
          more.length > 0 && h("div.hint", more.join(", ")),
        ),
        columns.map((column) => h("td", { "data-column": column.key }, cell(name, column))),
        itemButtons(items, name, () => open(name), tagLock(bridge, name)),
      ),
      problemRow(causes.get(name) ?? [], columns.length + 2, name),
    ];
  }

  function notes() {
    const files = listsOf(bridge).map((list) => settingText(isMapping(list) ? list.path : list));
    const all = [
      shown.some((name) => tagLock(bridge, name)) &&
        lockNote("A maintainer cannot change a writable tag, except for its description."),
      files.length > 0 &&
        h(
          "p",
          `It also has the tags in ${files.join(", ")}. Upload the list again to change those, or leave some out with “Exclude” under Settings.`,
        ),
      inheritedNote(bridge, "tags", "tag"),
    ];
    return all.some(Boolean) && h("div.table-notes.hint", all);
  }

  function render() {
    const found = items
      .names()
      .filter((name) => !matching || matching.has(name) || items.saved(name) === undefined);
    // New tags are last in the file, and are shown however long the table is.
    shown = found.filter((name, index) => index < limit || items.saved(name) === undefined);
    const head = h(
      "tr",
      h("th", "Name"),
      columns.map(({ key }) => h("th", { "data-column": key }, labelOf(key))),
      h("th", h("span.unseen", "Actions")),
    );
    const showMore = () => {
      limit += 2 * PAGE;
      render();
    };
    patch(
      body,
      shown.length
        ? h("div.table", h("table.cells", h("thead", head), h("tbody", shown.map(row))))
        : emptyState(
            filter ? "No tag has this in its name or address" : "No tags are typed in the config",
          ),
      found.length > shown.length && h("div.table-notes", button("Show more", showMore, "small")),
      notes(),
    );
    setText(
      count,
      found.length > shown.length ? `${shown.length} of ${formatInteger(found.length)}` : "",
    );
  }

  const search = searchBox("Find a tag", "", (text) => {
    [filter, limit] = [text.toLowerCase(), PAGE];
    const matches = (/** @type {string} */ name) =>
      `${name}\n${settingText(items.keys(name).address)}`.toLowerCase().includes(filter);
    matching = filter ? new Set(items.names().filter(matches)) : undefined;
    render();
  });
  const tools = [
    count,
    search,
    h("a.button", { href: route`#/add/${path[1]}` }, "Browse or upload…"),
    button([icon("plus"), "Add a tag"], () => open(""), "primary"),
  ];
  return {
    content: panel("Tags", body, tools),
    render,
    showProblems(problems) {
      const sorted = items.sortProblems(problems, shown);
      causes = sorted.causes;
      render();
      return sorted.rest;
    },
    focusProblem: () =>
      /** @type {HTMLElement | null} */ (body.querySelector("[aria-invalid]"))?.focus(),
  };
}
