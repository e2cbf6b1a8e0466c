// A tag's history: the range, the chart and the download.

import { request, route } from "./api.js";
import { gatewayNow, now } from "./clock.js";
import { h, patch, setAttribute } from "./dom.js";
import { openAsFile } from "./files.js";
import { errorSentence, withUnit } from "./format.js";
import { icon } from "./icons.js";
import { saveOptionsInUrl } from "./links.js";
import { button, notice, panel } from "./parts.js";
import { isNumber, stepsOf } from "./steps.js";
import { trendChart } from "./trend.js";

const MINUTES = new Map([
  ["5m", 5],
  ["15m", 15],
  ["1h", 60],
  ["8h", 480],
  ["24h", 1440],
  ["7d", 10080],
]);
/** @type {[name: string, minutes: number]} */
const DEFAULT_RANGE = ["15m", 15];
const POINTS = 600;
const TIMEOUT = 120_000;
// The query starts one heartbeat early, to learn the value at the start of the range.
const LOOKBACK = 65_000;

/** @param {Step[]} steps @param {string} [unit] */
function legend(steps, unit) {
  const numbers = steps.map((step) => step.value).filter(isNumber);
  // Math.min and Math.max do not accept a bigint.
  const least = numbers.reduce((a, b) => (b < a ? b : a), numbers[0]);
  const greatest = numbers.reduce((a, b) => (b > a ? b : a), numbers[0]);
  return [
    numbers.length > 0 && [
      h("span", "Least ", h("strong", withUnit(least, unit))),
      h("span", "Greatest ", h("strong", withUnit(greatest, unit))),
    ],
    steps.some((step) => step.bad) && h("span", h("i.key.bad"), "Bad quality"),
    steps.some((step) => step.assumed) && h("span", h("i.key.assumed"), "Nothing recorded"),
  ];
}

/**
 * `tagOf()` returns the tag's latest entry, once there is one.
 * @param {Scope} scope
 * @param {string} bridge
 * @param {string} name
 * @param {URLSearchParams} options
 * @param {() => Tag | undefined} tagOf
 */
export function historyPanel(scope, bridge, name, options, tagOf) {
  const path = route`bridges/${bridge}/tags/${name}/history`;
  const [chart, legendElement, outcome] = [trendChart(scope), h("div.legend"), h("div.outcome")];
  let [range, minutes] =
    [...MINUTES].find(([name]) => name === options.get("range")) ?? DEFAULT_RANGE;
  let due = 0;
  let attempt = new AbortController();
  const span = () => minutes * 60_000;

  async function load() {
    if (!tagOf() || now() < due) return;
    const [began, to] = [now(), Math.round(gatewayNow())];
    const [from, resolution] = [to - span(), span() / POINTS];
    const query = { from_ms: from - LOOKBACK, to_ms: to, points: POINTS };
    attempt = new AbortController();
    const { signal } = attempt;
    try {
      /** @type {TagHistory} */
      const { history } = await request(path, { query, signal, timeout: TIMEOUT });
      const steps = stepsOf(history, from, to, resolution);
      const unit = tagOf()?.unit;
      chart.show({ steps, from, to, unit });
      patch(legendElement, legend(steps, unit));
      setAttribute(chart, "aria-busy", null);
      // A long range is expensive to read, and its chart changes slowly.
      due = now() + Math.max(resolution, 10 * (now() - began));
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  const poll = scope.poll(2000, load, { isHistory: true });
  scope.signal.addEventListener("abort", () => attempt.abort());

  const choices = [...MINUTES].map(([each, length]) =>
    button(each, () => {
      [range, minutes, due] = [each, length, 0];
      attempt.abort();
      setAttribute(chart, "aria-busy", "true");
      saveOptionsInUrl({ range });
      markChoice();
      poll.wake();
    }),
  );
  function markChoice() {
    for (const each of choices)
      setAttribute(each, "aria-pressed", String(each.textContent === range));
  }
  markChoice();

  const download = button([icon("download"), "CSV"], async () => {
    const to = Math.round(gatewayNow());
    const query = { from_ms: to - span(), to_ms: to, format: "csv" };
    download.disabled = true;
    try {
      await openAsFile(path, query, { download: `${bridge}-${name}-${range}.csv` });
      patch(outcome);
    } catch (error) {
      patch(outcome, notice("degraded", errorSentence(error)));
    }
    download.disabled = false;
  });

  const ranges = h("div.segments", { role: "group", "aria-label": "Range" }, choices);
  return {
    element: panel("Trend", [outcome, chart, legendElement], ranges, download),
    wake: poll.wake,
  };
}
