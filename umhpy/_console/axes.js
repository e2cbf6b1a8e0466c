// Chooses round values for the ticks on a chart's axes.

/** @typedef {[value: number, label: string]} AxisTick */

import { dayOf, minuteOf, secondOf } from "./format.js";

const MINUTE = 60_000;
const DAY = 1440 * MINUTE;
const TIME_STEPS = [0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880].map(
  (n) => n * MINUTE,
);

/**
 * Returns ticks of which the first and the last enclose the values.
 * @param {number} least
 * @param {number} most
 * @returns {AxisTick[]}
 */
export function valueMarks(least, most) {
  // A flat line, or one that moves by less than a float can tell apart, gets room around it.
  const size = Math.max(Math.abs(least), Math.abs(most));
  const room = most - least > size * 1e-12 ? 0 : size / 100 || 1;
  const rough = most / 5 - least / 5 + room / 2;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10) * power;
  const [first, last] = [Math.floor((least - room) / step), Math.ceil((most + room) / step)];
  return Array.from({ length: last - first + 1 }, (_, n) => {
    const value = Number(((first + n) * step).toPrecision(14));
    return [value, Math.abs(value) >= 1e15 ? value.toExponential() : String(value)];
  });
}

/** @param {number} from @param {number} to @param {number} atMost */
export function timeMarks(from, to, atMost) {
  const step = TIME_STEPS.find((each) => (to - from) / each <= atMost) ?? 7 * DAY;
  const zone = new Date(to).getTimezoneOffset() * MINUTE;
  /** @type {AxisTick[]} */
  const marks = [];
  for (let time = Math.ceil((from - zone) / step) * step + zone; time <= to; time += step) {
    const label = (time - zone) % DAY === 0 ? dayOf : step < MINUTE ? secondOf : minuteOf;
    marks.push([time, label(time)]);
  }
  return marks;
}
