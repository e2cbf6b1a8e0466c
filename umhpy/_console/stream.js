// Keeps the reports coming, for ever.

import { ApiError, open, request } from "./api.js";
import { Nap, now } from "./clock.js";
import { parse } from "./json.js";
import { accept, lose, tick } from "./reports.js";
import { refreshSession, session } from "./session.js";

// A stream is given up after SILENCE without a line that was less than LATE on its way.
const [SILENCE, LATE] = [6000, 2000];
const [FIRST_PAUSE, LONGEST_PAUSE] = [250, 8000];
const GLANCE_EVERY = 1000;

const nap = new Nap();
let attempt = null;
let pause = FIRST_PAUSE;

export function reconnect() {
  attempt?.abort();
  nap.wake();
}

export async function followReports() {
  document.addEventListener("visibilitychange", () => (tick(), reconnect()));
  // A frozen tab runs no timers, so its icon would stay as it is.
  document.addEventListener("freeze", () => lose(null));
  addEventListener("online", reconnect);
  for (;;) {
    attempt = new AbortController();
    try {
      await (document.hidden && !session.isLocked ? glance(attempt.signal) : listen(attempt));
    } catch (error) {
      // Where we have hung up ourselves, the reports count until they run out.
      if (!attempt.signal.aborted)
        lose((error instanceof ApiError ? error : new ApiError(0)).message);
    }
    await nap.take(pause * (0.75 + Math.random() / 2));
    pause = Math.min(2 * pause, LONGEST_PAUSE);
  }
}

async function listen(controller) {
  const { signal } = controller;
  let watchdog;
  const feed = () => {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => controller.abort(), SILENCE);
  };
  try {
    feed();
    await refreshSession(signal);
    const askedAt = now();
    let offset = null;
    for await (const lines of linesOf(await open("changes", { signal }))) {
      // The first line has every worker, and may take its time on a slow network.
      if (offset === null) feed();
      for (const line of lines.map(parse)) {
        // A line counts from when it was written, however long it lay in a buffer. The first was
        // written after we asked, and none after it arrived. If either clock is set, lines seem
        // late, and the next stream starts afresh.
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

async function* linesOf(response) {
  const [reader, decoder] = [response.body.getReader(), new TextDecoder()];
  let rest = "";
  try {
    for (let part; !(part = await reader.read()).done; ) {
      const lines = (rest + decoder.decode(part.value, { stream: true })).split("\n");
      rest = lines.pop();
      yield lines.filter(Boolean);
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/**
 * A hidden tab needs only the instance's report, for its icon. It gives up its stream, since a
 * browser has just six connections to a host for all its tabs.
 */
async function glance(signal) {
  const askedAt = now();
  const { now_ms, worker } = await request("workers/instance", { signal, timeout: LATE });
  const expiring = { instance: worker.valid_until_ms - now_ms };
  accept({ now_ms, workers: [worker], removed: [], valid_for_ms: 0, expiring }, askedAt);
  tick();
  pause = GLANCE_EVERY;
}
