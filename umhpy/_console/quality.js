// A tag's quality and age.

import { gatewayNow } from "./clock.js";
import { NONE, capital, duration } from "./format.js";
import { exists, reportOf } from "./reports.js";

const TONES = { good: "healthy", uncertain: "uncertain", bad: "degraded" };

/** A quality counts only while the answer is fresh, and the worker that reads the tag reports. */
export function qualityOf(tag, isFresh) {
  const bridge = `bridges/${tag.bridge}`;
  const reader = exists(`${bridge}/read`) ? `${bridge}/read` : bridge;
  if (!isFresh || !reportOf(reader)) return { tone: "unknown", grade: "Unknown", why: "" };
  const [, grade, why] = tag.quality.match(/^([^:]*):? ?(.*)/s);
  return { tone: TONES[grade] ?? "unknown", grade: capital(grade), why };
}

export function ageOf(tag) {
  return tag.value == null || !tag.timestamp_ms ? NONE : duration(gatewayNow() - tag.timestamp_ms);
}
