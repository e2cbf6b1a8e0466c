// A worker's throughput, latency and errors, from the running totals that it reports.

import { h, setAttribute, svg } from "./dom.js";
import { formatCount, formatInteger, formatNumber, NONE } from "./format.js";
import { figure } from "./parts.js";

/** @typedef {NonNullable<WorkerDetails["meter"]> & {at: number}} Sample */

const SPARKLINE_POINTS = 90;
// Figures are means over this many samples, so that a slow poll does not show as 0, 0, 100.
const WINDOW = 10;

function sparkline() {
  const line = svg("path");
  const element = svg(
    "svg.spark",
    { viewBox: `0 0 ${SPARKLINE_POINTS} 24`, preserveAspectRatio: "none" },
    line,
  );
  /** @type {number[]} */
  const values = [];
  /** @param {number} value */
  const add = (value) => {
    if (values.push(value) > SPARKLINE_POINTS) values.shift();
    const [top, step] = [
      Math.max(...values) || 1,
      SPARKLINE_POINTS / Math.max(values.length - 1, 15),
    ];
    const points = values.map((each, n) => `${n * step} ${23 - (20 * each) / top}`);
    setAttribute(line, "d", `M${points.join("L")}`);
  };
  return Object.assign(element, { add });
}

export function meterFigures() {
  const [rates, latencies] = [sparkline(), sparkline()];
  const metered = [figure("Throughput", rates), figure("Latency", latencies), figure("Errors")];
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
    const increase = (key) => last[key] - samples[0][key];
    const rate = increase("at") ? (1000 * increase("total")) / increase("at") : null;
    const delay =
      increase("timings") > 0 ? (1000 * increase("seconds")) / increase("timings") : null;
    throughput.set(
      rate === null ? NONE : `${formatNumber(rate)} ${last.counts}/s`,
      `${formatInteger(last.total)} in all`,
    );
    latency.set(
      delay === null ? NONE : `${formatNumber(delay)} ms`,
      delay === null ? "nothing measured recently" : "mean",
    );
    errors.set(formatInteger(last.errors), "since it started");
    if (rate !== null) rates.add(rate);
    if (delay !== null) latencies.add(delay);
  }

  /** @param {WorkerDetails} answer */
  const show = (answer) => {
    for (const each of metered) each.hidden = !answer.meter;
    if (answer.meter) measure({ ...answer.meter, at: answer.now_ms });
    failures.set(formatCount(answer.failures, "time"), "since it started");
    overruns.set(formatInteger(answer.worker.overruns), "since it started");
  };
  for (const each of metered) each.hidden = true;
  return Object.assign(element, { show });
}
