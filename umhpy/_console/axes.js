// Chooses round values for the ticks on a chart's axes.

/** @typedef {[value: number, label: string]} AxisTick */

import { formatDay, formatMinute, formatSecond } from "./format.js";

const MINUTE = 60_000;
const DAY = 1440 * MINUTE;
const TIME_STEPS = [0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880].map(
  (n) => n * MINUTE,
);

/**
 * Returns ticks of which the first and the last enclose the values.
 * @param {number} min
 * @param {number} max
 * @returns {AxisTick[]}
 */
export function valueTicks(min, max) {
  // A flat line, or one that moves by less than a float can tell apart, gets room around it.
  const size = Math.max(Math.abs(min), Math.abs(max));
  const padding = max - min > size * 1e-12 ? 0 : size / 100 || 1;
  const rough = max / 5 - min / 5 + padding / 2;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10) * power;
  const [first, last] = [Math.floor((min - padding) / step), Math.ceil((max + padding) / step)];
  return Array.from({ length: last - first + 1 }, (_, n) => {
    const value = Number(((first + n) * step).toPrecision(14));
    return [value, Math.abs(value) >= 1e15 ? value.toExponential() : String(value)];
  });
}

/** @param {number} from @param {number} to @param {number} maxTicks */
export function timeTicks(from, to, maxTicks) {
  const step = TIME_STEPS.find((each) => (to - from) / each <= maxTicks) ?? 7 * DAY;
  const zone = new Date(to).getTimezoneOffset() * MINUTE;
  /** @type {AxisTick[]} */
  const ticks = [];
  for (let time = Math.ceil((from - zone) / step) * step + zone; time <= to; time += step) {
    const label =
      (time - zone) % DAY === 0 ? formatDay : step < MINUTE ? formatSecond : formatMinute;
    ticks.push([time, label(time)]);
  }
  return ticks;
}
