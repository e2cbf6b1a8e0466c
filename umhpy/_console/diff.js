// Compares texts line by line, and merges two edits of one text.

/** @typedef {{from: number, to: number, lines: string[]}} Change */

// With more changed lines than this, everything from the first to the last is one change.
const MAX_EDITS = 1500;

export const [MINE, BETWEEN, THEIRS] = ["<<<<<<< your edit", "=======", ">>>>>>> saved meanwhile"];

/**
 * Returns the pairs of indexes of the unchanged lines, found by Myers' algorithm.
 * @param {string[]} a
 * @param {string[]} b
 */
function unchangedLines(a, b) {
  /** @type {Int32Array[]} */
  const rounds = [];
  /** @param {Int32Array} before @param {number} k @param {number} d */
  const comesFromAbove = (before, k, d) =>
    k === -d || (k !== d && before[k - 1 + d - 1] < before[k + 1 + d - 1]);
  search: for (let d = 0; ; d++) {
    if (d > MAX_EDITS) return [];
    const [before, reach] = [rounds[d - 1], new Int32Array(2 * d + 1)];
    rounds.push(reach);
    for (let k = -d; k <= d; k += 2) {
      let x = d === 0 ? 0 : comesFromAbove(before, k, d) ? before[k + d] : before[k + d - 2] + 1;
      while (x < a.length && x - k < b.length && a[x] === b[x - k]) x++;
      reach[k + d] = x;
      if (x >= a.length && x - k >= b.length) break search;
    }
  }
  const pairs = [];
  for (let d = rounds.length - 1, k = a.length - b.length; d >= 0; d--) {
    const fromAbove = d > 0 && comesFromAbove(rounds[d - 1], k, d);
    const start = d === 0 ? 0 : fromAbove ? rounds[d - 1][k + d] : rounds[d - 1][k + d - 2] + 1;
    for (let x = rounds[d][k + d] - 1; x >= start; x--) pairs.push([x, x - k]);
    k += fromAbove ? 1 : -1;
  }
  return pairs.reverse();
}

/**
 * Returns the changes that turn `a` into `b`. Each replaces `a.slice(from, to)` with `lines`.
 * @param {string[]} a
 * @param {string[]} b
 * @returns {Change[]}
 */
export function changesBetween(a, b) {
  let [head, tail] = [0, 0];
  const shorter = Math.min(a.length, b.length);
  while (head < shorter && a[head] === b[head]) head++;
  while (head + tail < shorter && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  const [old, fresh] = [a.slice(head, a.length - tail), b.slice(head, b.length - tail)];
  const changes = [];
  let [x, y] = [0, 0];
  for (const [nextX, nextY] of [...unchangedLines(old, fresh), [old.length, fresh.length]]) {
    if (nextX > x || nextY > y)
      changes.push({ from: head + x, to: head + nextX, lines: fresh.slice(y, nextY) });
    [x, y] = [nextX + 1, nextY + 1];
  }
  return changes;
}

/**
 * Returns `base.slice(from, to)` with the changes applied.
 * @param {string[]} base
 * @param {number} from
 * @param {number} to
 * @param {Change[]} changes
 */
function applyChanges(base, from, to, changes) {
  const parts = [];
  for (const change of changes) {
    parts.push(base.slice(from, change.from), change.lines);
    from = change.to;
  }
  return [...parts, base.slice(from, to)].flat();
}

/**
 * Merges two edits. Where they touch the same lines, both versions are kept between markers.
 * @param {string} baseText
 * @param {string} myText
 * @param {string} theirText
 */
export function merged(baseText, myText, theirText) {
  const base = baseText.split("\n");
  /** @param {string} text @param {boolean} isMine */
  const side = (text, isMine) =>
    changesBetween(base, text.split("\n")).map((change) => ({ ...change, isMine }));
  /** @type {{from: number, to: number, changes: (Change & {isMine: boolean})[]}[]} */
  const groups = [];
  for (const change of [...side(myText, true), ...side(theirText, false)].sort(
    (a, b) => a.from - b.from || a.to - b.to,
  )) {
    const last = groups.at(-1);
    if (last && (change.from < last.to || change.from === last.from)) {
      last.changes.push(change);
      last.to = Math.max(last.to, change.to);
    } else groups.push({ from: change.from, to: change.to, changes: [change] });
  }
  const resolved = groups.map(({ from, to, changes }) => {
    const sides = [true, false].map((isMine) =>
      changes.filter((change) => change.isMine === isMine),
    );
    if (sides.some((each) => !each.length))
      return { from, to, lines: applyChanges(base, from, to, changes) };
    const [mine, theirs] = sides.map((each) => applyChanges(base, from, to, each));
    const agree = mine.length === theirs.length && mine.every((line, n) => line === theirs[n]);
    return { from, to, lines: agree ? mine : [MINE, ...mine, BETWEEN, ...theirs, THEIRS] };
  });
  return applyChanges(base, 0, base.length, resolved).join("\n");
}
