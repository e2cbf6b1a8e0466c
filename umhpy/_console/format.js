// Figures and times in words.

const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const DAY = { month: "short", day: "numeric" };
const formatter = (options) => new Intl.DateTimeFormat(undefined, options).format;
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

export const NONE = "–";
export const minuteOf = formatter(CLOCK);
export const secondOf = formatter({ ...CLOCK, second: "2-digit" });
export const dayOf = formatter(DAY);
export const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;

export const amount = (number) => (Math.abs(number) >= 100 ? whole(number) : rough(number));
export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** A tag's value, never rounded. */
export const shown = (value) => (value == null ? NONE : value === "" ? '""' : String(value));
export const withUnit = (value, unit) => shown(value) + (unit && value != null ? ` ${unit}` : "");

/** With the day, unless that is today. */
export function moment(ms) {
  const date = new Date(Number(ms));
  if (ms == null || Number.isNaN(date.getTime())) return NONE;
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? secondOf(date) : `${dayOf(date)}, ${secondOf(date)}`;
}

/** Such as `40 s`, `3 min 5 s` and `12 h`. */
export function duration(ms) {
  const seconds = Math.max(0, Math.floor(Number(ms) / 1000));
  if (seconds >= 2 * 365 * 86400) return `${whole(seconds / (365 * 86400))} years`;
  const index = UNITS.findIndex(([, size]) => seconds >= size || size === 1);
  const [[name, size], [next, nextSize] = []] = UNITS.slice(index);
  const [first, rest] = [Math.floor(seconds / size), Math.floor((seconds % size) / nextSize)];
  return first < 10 && rest ? `${first} ${name} ${rest} ${next}` : `${first} ${name}`;
}

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, Number(size))) / 3));
  return `${amount(Number(size) / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}
