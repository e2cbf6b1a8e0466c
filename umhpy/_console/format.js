// Formats numbers, values, times and errors.

/** @type {Intl.DateTimeFormatOptions} */
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
/** @param {Intl.DateTimeFormatOptions} options */
const formatter = (options) => new Intl.DateTimeFormat(undefined, options).format;
/** @type {[name: string, seconds: number][]} */
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

export const NONE = "–";
export const formatMinute = formatter(CLOCK);
export const formatSecond = formatter({ ...CLOCK, second: "2-digit" });
export const formatDay = formatter({ month: "short", day: "numeric" });
export const formatInteger = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const formatThreeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;

/** @param {number} number */
export const formatNumber = (number) =>
  Math.abs(number) >= 100 ? formatInteger(number) : formatThreeDigits(number);
/** @param {number} number @param {string} noun */
export const formatCount = (number, noun) =>
  `${formatInteger(number)} ${noun}${number === 1 ? "" : "s"}`;
/** @param {string} text */
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
/** @param {unknown} error */
export const errorSentence = (error) => `${capitalize(messageOf(error))}.`;

/** A tag's value is never rounded. @param {Value | null | undefined} value */
export const formatValue = (value) => (value == null ? NONE : value === "" ? '""' : String(value));
/** @param {Value | null | undefined} value @param {string} [unit] */
export const withUnit = (value, unit) =>
  formatValue(value) + (unit && value != null ? ` ${unit}` : "");

/** Includes the day, unless that is today. @param {number | null} ms */
export function formatTime(ms) {
  const date = new Date(Number(ms));
  if (ms == null || Number.isNaN(date.getTime())) return NONE;
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? formatSecond(date) : `${formatDay(date)}, ${formatSecond(date)}`;
}

/** Returns text such as `40 s`, `3 min 5 s` or `12 h`. @param {number} ms */
export function formatDuration(ms) {
  const seconds = Math.max(0, Math.floor(Number(ms) / 1000));
  if (seconds >= 2 * 365 * 86400) return `${formatInteger(seconds / (365 * 86400))} years`;
  const index = UNITS.findIndex(([, size]) => seconds >= size || size === 1);
  const [[name, size], [next, nextSize] = ["", 1]] = UNITS.slice(index);
  const [first, rest] = [Math.floor(seconds / size), Math.floor((seconds % size) / nextSize)];
  return first < 10 && rest ? `${first} ${name} ${rest} ${next}` : `${first} ${name}`;
}

/** @param {number} size */
export function formatBytes(size) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, Number(size))) / 3));
  return `${formatNumber(Number(size) / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}
