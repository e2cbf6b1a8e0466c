// Shows which lines and which workers an edit of the config changes.

import { changesBetween } from "./diff.js";
import { h } from "./dom.js";
import { formatInteger } from "./format.js";

const CONTEXT = 2;
const [MAX_LINES, MAX_WORKERS] = [1000, 100];

/** @param {unknown[]} list @param {number} limit @param {string} tag */
const overflowNote = (list, limit, tag) =>
  list.length > limit && h(`${tag}.hint`, `and ${formatInteger(list.length - limit)} more`);

/** @param {ConfigPreview["changes"]} changes */
export function workerChanges(changes) {
  if (!changes.length) return h("p.hint", "No worker changes.");
  /** @param {ConfigPreview["changes"][number]} entry */
  const item = ({ path, change }) =>
    h("li", h("span.pill", { "data-change": change }, change), path);
  return h(
    "ul.changes",
    changes.slice(0, MAX_WORKERS).map(item),
    overflowNote(changes, MAX_WORKERS, "li"),
  );
}

/**
 * Highlights the part of `line` that differs from `other`.
 * @param {string} line
 * @param {string} [other]
 */
function highlightDifference(line, other) {
  if (other === undefined) return line;
  const [mine, theirs] = [line, other].map((text) => text.split(/\b/));
  const changes = changesBetween(theirs, mine);
  const [change, last] = [changes[0], changes.at(-1)];
  if (!last) return line;
  const end = mine.length - (theirs.length - last.to);
  /** @param {number} from @param {number} [to] */
  const part = (from, to) => mine.slice(from, to).join("");
  return [part(0, change.from), h("mark", part(change.from, end)), part(end)];
}

/** @param {string} before @param {string} after */
export function lineChanges(before, after) {
  const old = before.split("\n");
  /** @type {[kind: string, number: number | "", sign: string, text: string, other?: string][]} */
  const rows = [];
  let [at, shift] = [0, 0];
  /** @param {number} to */
  const keep = (to) => {
    for (; at < to; at++) rows.push(["same", at + 1 + shift, " ", old[at]]);
  };
  changesBetween(old, after.split("\n")).forEach(({ from, to, lines }, index, all) => {
    if (from - CONTEXT > at && index) rows.push(["skipped", "", " ", "⋯"]);
    at = Math.max(at, from - CONTEXT);
    keep(from);
    const [was, is] = lines.length === to - from ? [old.slice(from, to), lines] : [[], []];
    for (; at < to; at++) rows.push(["removed", "", "−", old[at], is[at - from]]);
    for (const [n, line] of lines.entries())
      rows.push(["added", from + shift + n + 1, "+", line, was[n]]);
    shift += lines.length - (to - from);
    keep(Math.min(to + CONTEXT, all[index + 1]?.from ?? old.length));
  });
  /** @param {(typeof rows)[number]} entry */
  const row = ([kind, number, sign, text, other]) =>
    h(
      `div.${kind}`,
      h("span", String(number)),
      h("span", sign),
      h("span", highlightDifference(text, other)),
    );
  const attributes = { tabindex: 0, role: "group", "aria-label": "Changed lines" };
  return [
    h("div.diff", attributes, rows.slice(0, MAX_LINES).map(row)),
    overflowNote(rows, MAX_LINES, "p"),
  ];
}
