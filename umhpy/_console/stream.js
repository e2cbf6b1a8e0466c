// Receives the workers' reports, and reconnects for as long as the page is open.

import { ApiError, open, request } from "./api.js";
import { Nap, now } from "./clock.js";
import { parse } from "./json.js";
import { accept, lose, tick } from "./reports.js";
import { refreshSession, session } from "./session.js";

// A line is late if it took more than LATE to arrive. After SILENCE with only late lines, or with
// none, the stream is opened again.
const [SILENCE, LATE] = [6000, 2000];
const [FIRST_PAUSE, LONGEST_PAUSE] = [250, 8000];
const GLANCE_EVERY = 1000;

const nap = new Nap();
let attempt = new AbortController();
let pause = FIRST_PAUSE;

export function reconnect() {
  attempt.abort();
  nap.wake();
}

export async function followReports() {
  document.addEventListener("visibilitychange", () => {
    tick();
    reconnect();
  });
  // A frozen tab runs no timers, so its icon would stay as it is.
  document.addEventListener("freeze", () => lose(null));
  addEventListener("online", reconnect);
  for (;;) {
    attempt = new AbortController();
    try {
      await (document.hidden && !session.isLocked ? glance(attempt.signal) : listen(attempt));
    } catch (error) {
      // If the console closed the stream itself, the reports stay valid until they expire.
      if (!attempt.signal.aborted)
        lose((error instanceof ApiError ? error : new ApiError(0)).message);
    }
    await nap.take(pause * (0.75 + Math.random() / 2));
    pause = Math.min(2 * pause, LONGEST_PAUSE);
  }
}

/** @param {AbortController} controller */
async function listen(controller) {
  const { signal } = controller;
  let watchdog = 0;
  const feed = () => {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => controller.abort(), SILENCE);
  };
  try {
    feed();
    await refreshSession(signal);
    const askedAt = now();
    /** @type {number | null} */
    let offset = null;
    for await (const lines of linesOf(await open("changes", { signal }))) {
      // The first line has every worker, and may take its time on a slow network.
      if (offset === null) feed();
      for (const line of lines.map(parse)) {
        // A report's age starts when its line was written, however long it was buffered. `offset`
        // converts the gateway's clock to ours, from two facts: the first line was written after
        // the request, and every line before it arrived. If either clock jumps, lines seem late,
        // and the next stream measures the offset again.
        offset = Math.min(offset ?? askedAt - line.now_ms, now() - line.now_ms);
        const madeAt = line.now_ms + offset;
        accept(line, madeAt);
        if (now() - madeAt < LATE) feed();
        if (now() - askedAt > LATE) pause = FIRST_PAUSE;
      }
      tick();
    }
    throw new ApiError(0);
  } finally {
    clearTimeout(watchdog);
  }
}

/** @param {Response} response */
async function* linesOf(response) {
  if (!response.body) return;
  const [reader, decoder] = [response.body.getReader(), new TextDecoder()];
  let rest = "";
  try {
    for (let part = await reader.read(); !part.done; part = await reader.read()) {
      const lines = (rest + decoder.decode(part.value, { stream: true })).split("\n");
      rest = lines.pop() ?? "";
      yield lines.filter(Boolean);
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/**
 * A hidden tab polls only the instance's report, for its icon. It closes its stream, because a
 * browser shares six connections to a host between all its tabs.
 * @param {AbortSignal} signal
 */
async function glance(signal) {
  const askedAt = now();
  /** @type {WorkerDetails} */
  const { now_ms, worker } = await request("workers/instance", { signal, timeout: LATE });
  const expiring = { instance: worker.valid_until_ms - now_ms };
  accept(
    { now_ms, whole: false, workers: [worker], removed: [], valid_for_ms: 0, expiring },
    askedAt,
  );
  tick();
  pause = GLANCE_EVERY;
}
