// The tree of workers, which may have thousands.

import { h, setAttribute } from "./dom.js";
import { icon } from "./icons.js";
import { workerLink } from "./links.js";
import { byName, empty } from "./parts.js";
import { places, reportOf, reports } from "./reports.js";
import { statusCard } from "./status.js";
import { VirtualList } from "./virtual.js";

const ORDER = ["config", "store", "api", "plan", "processes", "outputs", "bridges"];
// With more workers than this, a branch starts closed unless it is degraded.
const SMALL = 16;

// What the user has opened or closed. It outlasts a visit to another view.
const chosen = new Map();
let known = { shape: null, children: new Map(), size: 0 };

function rank(path) {
  const index = ORDER.indexOf(path.split("/", 1)[0]);
  return index < 0 ? ORDER.length : index;
}

/** The paths below a worker, in the order that they are shown. Null gives the root. */
export function childrenOf(parent) {
  if (known.shape !== reports.shape) {
    const all = places().sort((a, b) => rank(a.path) - rank(b.path) || byName(a.path, b.path));
    const children = new Map([[null, []], ...all.map(({ path }) => [path, []])]);
    for (const place of all) (children.get(place.parent) ?? children.get(null)).push(place.path);
    for (const path of chosen.keys()) if (!children.has(path)) chosen.delete(path);
    known = { shape: reports.shape, children, size: all.length };
  }
  return known.children.get(parent) ?? [];
}

export const labelBelow = (parent, path) =>
  path.startsWith(`${parent}/`) ? path.slice(parent.length + 1) : path;

/** The rows in sight. With `matches`, those that match and the way to them. */
function rowsBelow(parent, level, matches) {
  return childrenOf(parent).flatMap((path, index, siblings) => {
    const isBranch = childrenOf(path).length > 0;
    const byDefault = level === 1 || known.size <= SMALL || reportOf(path)?.health === "degraded";
    const isOpen = isBranch && (Boolean(matches) || (chosen.get(path) ?? byDefault));
    const below = isOpen ? rowsBelow(path, level + 1, matches) : [];
    if (matches && !below.length && !matches(path)) return [];
    const open = isBranch && !matches ? isOpen : null;
    return [{ path, parent, level, open, place: index + 1, of: siblings.length }, ...below];
  });
}

/** `filter` has `search` and `problems`. Call `paint()` when they have changed. */
export function workerTree(scope, filter) {
  let rows = [];
  const nothing = empty("No worker matches");
  const list = new VirtualList(
    scope,
    { role: "tree", "aria-label": "Workers" },
    { make, fill, open, press },
  );

  function make() {
    return h(
      "div.tree-row",
      { role: "treeitem" },
      h("span.twisty", icon("chevron")),
      statusCard("row"),
    );
  }

  function fill(element, index) {
    const { path, parent, level, open, place, of } = rows[index];
    const aria = {
      level,
      posinset: place,
      setsize: of,
      expanded: open === null ? null : String(open),
    };
    for (const [name, value] of Object.entries(aria)) setAttribute(element, `aria-${name}`, value);
    element.style.setProperty("--level", level - 1);
    element.lastChild.follow(path, labelBelow(parent, path));
  }

  function toggle(row) {
    chosen.set(row.path, !row.open);
    paint();
  }

  function open(index, click) {
    if (click?.target.closest(".twisty") && rows[index].open !== null) toggle(rows[index]);
    else location.hash = workerLink(rows[index].path);
  }

  function press(key, index) {
    const row = rows[index];
    if (key !== "ArrowRight" && key !== "ArrowLeft") return false;
    if (row.open === (key === "ArrowLeft")) toggle(row);
    else if (key === "ArrowLeft") list.goTo(rows.findIndex(({ path }) => path === row.parent));
    else if (rows[index + 1]?.parent === row.path) list.goTo(index + 1);
    return true;
  }

  function matches(path) {
    const report = reportOf(path);
    if (filter.problems && report && report.health !== "degraded") return false;
    return `${path} ${report?.reason ?? ""}`.toLowerCase().includes(filter.search.toLowerCase());
  }

  function paint() {
    const active = rows[list.active]?.path;
    const isFiltered = filter.search || filter.problems;
    rows = rowsBelow(null, 1, isFiltered ? matches : null);
    list.active = Math.max(
      0,
      rows.findIndex(({ path }) => path === active),
    );
    nothing.hidden = rows.length > 0 || !isFiltered;
    list.show(rows.length);
  }

  scope.onTick(paint);
  return { element: h("div.list", nothing, list.element), paint };
}
