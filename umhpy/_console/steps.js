// Turns a tag's history into periods in which it had one value, or had bad quality.

// This is two and a half times the default heartbeat interval.
const MIN_LONG_GAP = 150_000;

/**
 * Returns the longest gap between entries that still counts as normal recording.
 * @param {TagHistory["history"]} history
 * @param {number} resolution
 */
function maxNormalGap(history, resolution) {
  const pauses = history.slice(1).map((entry, n) => entry.timestamp_ms - history[n].timestamp_ms);
  const usual = pauses.sort((a, b) => a - b)[pauses.length >> 1] ?? 0;
  return Math.max(MIN_LONG_GAP, 3 * usual, 3 * resolution);
}

/**
 * Returns the steps in order, clipped to the range. A value is `assumed` if no entry has confirmed
 * it for a long time.
 * @param {TagHistory["history"]} history
 * @param {number} from
 * @param {number} to
 * @param {number} resolution
 */
export function stepsOf(history, from, to, resolution) {
  const longest = maxNormalGap(history, resolution);
  /** @type {Step[]} */
  const steps = [];
  /** @type {Pick<Step, "value" | "bad"> | null} */
  let state = null;
  let start = -Infinity;
  history.forEach((entry, index) => {
    if ("value" in entry) state = { value: entry.value };
    else if (entry.quality?.startsWith("bad")) state = { bad: entry.quality };
    else if (state?.bad) state = null;
    // A device's own timestamps may step back.
    start = Math.max(start, entry.timestamp_ms);
    const end = Math.max(start, history[index + 1]?.timestamp_ms ?? to);
    if (!state || end < from || start > to) return;
    const assumed = !state.bad && end - start > longest;
    const step = { ...state, assumed, from: Math.max(start, from), to: Math.min(end, to) };
    const last = steps.at(-1);
    const continuesLast =
      last?.to === step.from &&
      last.value === step.value &&
      last.bad === step.bad &&
      last.assumed === assumed;
    if (continuesLast) last.to = step.to;
    else steps.push(step);
  });
  return steps;
}

/** @param {unknown} value */
export const isNumber = (value) => typeof value === "number" || typeof value === "bigint";
