// A worker's throughput, latency and errors, from the running totals that it reports.

import { h, setAttribute, svg } from "./dom.js";
import { amount, count, NONE, whole } from "./format.js";
import { figure } from "./parts.js";

/** @typedef {NonNullable<WorkerDetails["meter"]> & {at: number}} Sample */

const KEPT = 90;
// Figures are means over this many samples, so that a slow poll does not show as 0, 0, 100.
const WINDOW = 10;

function sparkline() {
  const line = svg("path");
  const element = svg(
    "svg.spark",
    { viewBox: `0 0 ${KEPT} 24`, preserveAspectRatio: "none" },
    line,
  );
  /** @type {number[]} */
  const values = [];
  /** @param {number} value */
  const add = (value) => {
    if (values.push(value) > KEPT) values.shift();
    const [top, step] = [Math.max(...values) || 1, KEPT / Math.max(values.length - 1, 15)];
    const points = values.map((each, n) => `${n * step} ${23 - (20 * each) / top}`);
    setAttribute(line, "d", `M${points.join("L")}`);
  };
  return Object.assign(element, { add });
}

export function meterFigures() {
  const [rates, delays] = [sparkline(), sparkline()];
  const metered = [figure("Throughput", rates), figure("Latency", delays), figure("Errors")];
  const [throughput, latency, errors] = metered;
  const [failures, overruns] = [figure("Became degraded"), figure("Skipped cycles")];
  const element = h("div.figures", metered, failures, overruns);
  /** @type {Sample[]} */
  let samples = [];

  /** @param {Sample} last */
  function measure(last) {
    // The totals start from zero when the worker restarts.
    const previous = samples.at(-1);
    if (previous && (last.total < previous.total || last.at <= previous.at)) samples = [];
    samples = [...samples.slice(-WINDOW), last];
    /** @param {"at" | "total" | "timings" | "seconds"} key */
    const grown = (key) => last[key] - samples[0][key];
    const rate = grown("at") ? (1000 * grown("total")) / grown("at") : null;
    const delay = grown("timings") > 0 ? (1000 * grown("seconds")) / grown("timings") : null;
    throughput.set(
      rate === null ? NONE : `${amount(rate)} ${last.counts}/s`,
      `${whole(last.total)} in all`,
    );
    latency.set(
      delay === null ? NONE : `${amount(delay)} ms`,
      delay === null ? "nothing measured recently" : "mean",
    );
    errors.set(whole(last.errors), "since it started");
    if (rate !== null) rates.add(rate);
    if (delay !== null) delays.add(delay);
  }

  /** @param {WorkerDetails} answer */
  const show = (answer) => {
    for (const each of metered) each.hidden = !answer.meter;
    if (answer.meter) measure({ ...answer.meter, at: answer.now_ms });
    failures.set(count(answer.failures, "time"), "since it started");
    overruns.set(whole(answer.worker.overruns), "since it started");
  };
  for (const each of metered) each.hidden = true;
  return Object.assign(element, { show });
}
