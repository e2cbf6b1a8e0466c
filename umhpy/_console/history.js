// A tag's history: the range, the chart and the download.

import { request, route } from "./api.js";
import { gatewayNow, now } from "./clock.js";
import { h, patch, setAttribute } from "./dom.js";
import { handOver } from "./files.js";
import { capital, withUnit } from "./format.js";
import { icon } from "./icons.js";
import { keepOptions } from "./links.js";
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
const POINTS = 600;
const TIMEOUT = 120_000;
// Asking from a heartbeat earlier tells what the value was when the range begins.
const LEAD = 65_000;

function legend(steps, unit) {
  const numbers = steps.map((step) => step.value).filter(isNumber);
  const extreme = (label, wins) =>
    h(
      "span",
      `${label} `,
      h(
        "strong",
        withUnit(
          numbers.reduce((a, b) => (wins(b, a) ? b : a)),
          unit,
        ),
      ),
    );
  return [
    numbers.length > 0 && [extreme("Least", (a, b) => a < b), extreme("Greatest", (a, b) => a > b)],
    steps.some((step) => step.bad) && h("span", h("i.key.bad"), "Bad quality"),
    steps.some((step) => step.assumed) && h("span", h("i.key.assumed"), "Nothing recorded"),
  ];
}

/** `tagOf()` gives the tag's latest entry, if there is one yet. */
export function historyPanel(scope, bridge, name, options, tagOf) {
  const path = route`bridges/${bridge}/tags/${name}/history`;
  const [chart, key, outcome] = [trendChart(scope), h("div.legend"), h("div.outcome")];
  let range = MINUTES.has(options.get("range")) ? options.get("range") : "15m";
  let [due, attempt] = [0, null];
  const span = () => MINUTES.get(range) * 60_000;

  async function load() {
    if (!tagOf() || now() < due) return;
    const [began, to] = [now(), Math.round(gatewayNow())];
    const [from, resolution] = [to - span(), span() / POINTS];
    const query = { from_ms: from - LEAD, to_ms: to, points: POINTS };
    const { signal } = (attempt = new AbortController());
    try {
      const { history } = await request(path, { query, signal, timeout: TIMEOUT });
      const [steps, { unit }] = [stepsOf(history, from, to, resolution), tagOf() ?? {}];
      chart.show({ steps, from, to, unit });
      patch(key, legend(steps, unit));
      setAttribute(chart, "aria-busy", null);
      // A long range is dear to read, and hardly moves.
      due = now() + Math.max(resolution, 10 * (now() - began));
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }

  const poll = scope.poll(2000, load, { isPast: true });
  scope.signal.addEventListener("abort", () => attempt?.abort());

  const choices = [...MINUTES.keys()].map((each) =>
    button(each, () => {
      [range, due] = [each, 0];
      attempt?.abort();
      setAttribute(chart, "aria-busy", "true");
      keepOptions({ range });
      markChoice();
      poll.wake();
    }),
  );
  const markChoice = () =>
    choices.forEach((each) =>
      setAttribute(each, "aria-pressed", String(each.textContent === range)),
    );
  markChoice();

  const download = button([icon("download"), "CSV"], async () => {
    const to = Math.round(gatewayNow());
    const query = { from_ms: to - span(), to_ms: to, format: "csv" };
    download.disabled = true;
    try {
      await handOver(path, query, { download: `${bridge}-${name}-${range}.csv` });
      patch(outcome);
    } catch (error) {
      patch(outcome, notice("degraded", `${capital(error.message)}.`));
    }
    download.disabled = false;
  });

  const ranges = h("div.segments", { role: "group", "aria-label": "Range" }, choices);
  return { element: panel("Trend", [outcome, chart, key], ranges, download), wake: poll.wake };
}
