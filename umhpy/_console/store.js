// The store and the outputs: the backlog, and how long the store's space will last.

import { h } from "./dom.js";
import {
  formatBytes,
  formatCount,
  formatDuration,
  formatInteger,
  formatNumber,
  formatTime,
  NONE,
} from "./format.js";
import { figure, heading, panel, table } from "./parts.js";
import { linkedCard } from "./status.js";

/** @param {number | null} ms @param {StoreUsage} store */
const age = (ms, store) => (ms == null ? NONE : formatDuration(store.now_ms - ms));

/** @param {StoreUsage} store @returns {[value: string, note: string]} */
function backlogOf(store) {
  if (!store.outputs.length) return [NONE, "no outputs"];
  const largest = Math.max(...store.outputs.map((output) => output.backlog_values));
  const times = store.outputs.flatMap((output) => output.oldest_undelivered_ms || []);
  const note = times.length ? `the oldest for ${age(Math.min(...times), store)}` : "all delivered";
  return [formatCount(largest, "value"), note];
}

/**
 * Returns figures that update themselves. `more` is called with each answer.
 * @param {Scope} scope
 * @param {number} everyMs
 * @param {(store: StoreUsage) => void} [more]
 */
export function storeFigures(scope, everyMs, more) {
  const rate = figure("Storing");
  const backlog = figure("Backlog");
  const outage = figure("Outage reserve");
  outage.title = "How long every broker could be unreachable before undelivered values are dropped";
  scope.poll(everyMs, async () => {
    /** @type {StoreUsage} */
    const store = await scope.get("store");
    rate.set(
      `${formatNumber(store.values_per_second)} values/s`,
      `${formatBytes(store.bytes_per_second)}/s`,
    );
    backlog.set(...backlogOf(store));
    if (store.outage_ms == null) outage.set(NONE, "nothing is being stored");
    else outage.set(formatDuration(store.outage_ms), "at this rate");
    more?.(store);
  });
  return { rate, backlog, outage };
}

/** @param {Scope} scope */
export function storeView(scope) {
  /** @type {StoreUsage} */
  let store;
  const fill = h("div");
  const size = figure("Size", h("div.gauge", fill));
  const [free, history, lost] = ["Free on the disk", "History", "Lost"].map((label) =>
    figure(label),
  );
  /** @type {ReturnType<typeof table<StoreUsage["outputs"][number]>>} */
  const outputs = table(
    [
      ["Output", ({ name }) => linkedCard("card", `outputs/${name}`, name), "wide"],
      ["Backlog", (output) => formatCount(output.backlog_values, "value"), "number"],
      ["Oldest undelivered", (output) => age(output.oldest_undelivered_ms, store), "number"],
      ["Topics held back", (output) => formatInteger(output.held_topics), "number"],
    ],
    "The config has no outputs. Values stay in the store, where the console can show them.",
    ({ name }) => name,
  );
  const { rate, backlog, outage } = storeFigures(scope, 1000, (answer) => {
    store = answer;
    size.set(formatBytes(store.size_bytes), `of ${formatBytes(store.max_bytes)}`);
    fill.style.width = `${Math.min(100, (100 * store.size_bytes) / Number(store.max_bytes))}%`;
    free.set(store.disk_free_bytes == null ? NONE : formatBytes(store.disk_free_bytes));
    history.set(
      age(store.oldest_ms, store),
      store.oldest_ms ? `back to ${formatTime(store.oldest_ms)}` : "",
    );
    lost.set(formatCount(store.lost_values, "value"), "dropped before delivery");
    lost.classList.toggle("alarming", store.lost_values > 0);
    outputs.show(store.outputs);
  });
  return [
    heading("Store and outputs"),
    h(
      "section.panel.summary",
      linkedCard("hero", "store"),
      h("div.figures", rate, backlog, outage),
    ),
    h("section.panel", h("div.figures", size, free, history, lost)),
    panel("Outputs", outputs),
  ];
}
