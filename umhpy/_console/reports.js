// What the workers have reported, and for how long that counts. Nothing here works out a state.

import { now, setGatewayTime } from "./clock.js";

const latest = new Map();
// When the reports run out, by `now()`: all of them, but for those in `expiring`.
let validUntil = 0;
let expiring = new Map();
let lastSign = "";

/** Sends "tick" whenever something shown may have changed, and at least each second. */
export const reports = Object.assign(new EventTarget(), {
  /** Grows when workers come or go. */
  shape: 0,
  /** The gateway's time of the last line. */
  heardMs: null,
  /** Why there is no stream, if that is known. */
  trouble: null,
});

export const isLive = () => now() < validUntil;
export const exists = (path) => latest.has(path);

/** Each worker's path and parent, even if its report has run out. */
export const places = () => Array.from(latest.values(), ({ path, parent }) => ({ path, parent }));

/** The worker's report, or null if there is none that still counts. */
export function reportOf(path, at = now()) {
  return (at < (expiring.get(path) ?? validUntil) && latest.get(path)) || null;
}

/** Every worker's report, with null for each that has run out. */
export function allReports() {
  const at = now();
  return Array.from(latest.keys(), (path) => reportOf(path, at));
}

/** Takes in a line of the stream, which the gateway wrote no earlier than `madeAt`. */
export function accept(line, madeAt) {
  if (line.whole) latest.clear();
  for (const path of line.removed) latest.delete(path);
  const size = latest.size;
  for (const report of line.workers) latest.set(report.path, report);
  if (line.whole || line.removed.length || latest.size !== size) reports.shape++;
  validUntil = madeAt + line.valid_for_ms;
  expiring = new Map(Object.entries(line.expiring).map(([path, left]) => [path, madeAt + left]));
  reports.heardMs = line.now_ms;
  reports.trouble = null;
  setGatewayTime(line.now_ms, madeAt);
}

/** Ends every report at once. */
export function lose(trouble) {
  validUntil = 0;
  expiring = new Map();
  reports.trouble = trouble;
  tick();
}

function sign() {
  const at = now();
  const ended = [...expiring.values()].filter((until) => until <= at).length;
  return `${at < validUntil} ${ended} ${Math.floor(at / 1000)}`;
}

export function tick() {
  lastSign = sign();
  reports.dispatchEvent(new Event("tick"));
}

setInterval(() => sign() !== lastSign && tick(), 200);
