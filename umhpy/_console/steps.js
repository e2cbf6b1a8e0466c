// From a tag's history to the stretches of time in which it had one value, or was bad.

// Two and a half default heartbeats.
const LONG_SILENCE = 150_000;

/** How long a value may stand without a new entry before we doubt that anything was recorded. */
function patience(history, resolution) {
  const pauses = history.slice(1).map((entry, n) => entry.timestamp_ms - history[n].timestamp_ms);
  const usual = pauses.sort((a, b) => a - b)[pauses.length >> 1] ?? 0;
  return Math.max(LONG_SILENCE, 3 * usual, 3 * resolution);
}

/**
 * Gives `{from, to, value}` and `{from, to, bad}`, in order and cut to the range. A value that
 * nothing has confirmed for long is `assumed`, as is one that stood while the gateway was off.
 */
export function stepsOf(history, from, to, resolution) {
  const longest = patience(history, resolution);
  const steps = [];
  let [state, start] = [null, -Infinity];
  history.forEach((entry, index) => {
    if ("value" in entry) state = { value: entry.value };
    else if (entry.quality.startsWith("bad")) state = { bad: entry.quality };
    else if (state?.bad) state = null;
    // A device's own timestamps may step back.
    start = Math.max(start, entry.timestamp_ms);
    const end = Math.max(start, history[index + 1]?.timestamp_ms ?? to);
    if (!state || end < from || start > to) return;
    const assumed = !state.bad && end - start > longest;
    const step = { ...state, assumed, from: Math.max(start, from), to: Math.min(end, to) };
    const last = steps.at(-1);
    const goesOn =
      last?.to === step.from && ["value", "bad", "assumed"].every((key) => last[key] === step[key]);
    if (goesOn) last.to = step.to;
    else steps.push(step);
  });
  return steps;
}

export const isNumber = (value) => typeof value === "number" || typeof value === "bigint";
