// Keeps each worker's latest report, and when it expires. Nothing here derives a state.

import { now, setGatewayTime } from "./clock.js";

/** @type {Map<string, WorkerReport>} */
const latest = new Map();
// When the reports expire, by `now()`. `expiring` has the exceptions, by path.
let validUntil = 0;
/** @type {Map<string, number>} */
let expiring = new Map();
let lastTickKey = "";

/** Sends "tick" whenever something shown may have changed, and at least each second. */
export const reports = Object.assign(new EventTarget(), {
  /** Increases when workers are added or removed. */
  treeVersion: 0,
  /** The gateway's time in the last line of the stream. @type {number | null} */
  lastContactMs: null,
  /** Why there is no stream, if that is known. @type {string | null} */
  error: null,
});

export const isLive = () => now() < validUntil;
/** @param {string} path */
export const exists = (path) => latest.has(path);

/** Each worker's path and parent, even if its report has expired. */
export const workerPaths = () =>
  Array.from(latest.values(), ({ path, parent }) => ({ path, parent }));

/** Returns the worker's report, or null if it has none that is current. @param {string} path */
export function reportOf(path, at = now()) {
  return (at < (expiring.get(path) ?? validUntil) && latest.get(path)) || null;
}

/** Every worker's report, with null for each that has expired. */
export function allReports() {
  const at = now();
  return Array.from(latest.keys(), (path) => reportOf(path, at));
}

/**
 * Applies a line of the stream, which the gateway wrote no earlier than `writtenAt`.
 * @param {ChangesLine} line
 * @param {number} writtenAt
 */
export function applyChanges(line, writtenAt) {
  if (line.whole) latest.clear();
  for (const path of line.removed) latest.delete(path);
  const size = latest.size;
  for (const report of line.workers) latest.set(report.path, report);
  if (line.whole || line.removed.length || latest.size !== size) reports.treeVersion++;
  validUntil = writtenAt + line.valid_for_ms;
  expiring = new Map(Object.entries(line.expiring).map(([path, left]) => [path, writtenAt + left]));
  reports.lastContactMs = line.now_ms;
  reports.error = null;
  setGatewayTime(line.now_ms, writtenAt);
}

/** Makes every report expire at once. @param {string | null} error */
export function expireAll(error) {
  validUntil = 0;
  expiring = new Map();
  reports.error = error;
  tick();
}

/** Returns text that changes each second, and whenever a report expires. */
function tickKey() {
  const at = now();
  const ended = [...expiring.values()].filter((until) => until <= at).length;
  return `${at < validUntil} ${ended} ${Math.floor(at / 1000)}`;
}

export function tick() {
  lastTickKey = tickKey();
  reports.dispatchEvent(new Event("tick"));
}

setInterval(() => tickKey() !== lastTickKey && tick(), 200);
