// A view's lifetime. All that a view starts goes through its scope, and ends with it.

import { ApiError, request } from "./api.js";
import { Nap, now } from "./clock.js";
import { h, patch, setAttribute } from "./dom.js";
import { capital } from "./format.js";
import { notice } from "./parts.js";
import { isLive, reports, tick } from "./reports.js";
import { reconnect } from "./stream.js";

const LONGEST_PAUSE = 10_000;
// An answer counts for this much longer than the pause after it.
const GRACE = 5000;

export class Scope {
  #ended = new AbortController();
  #polls = [];
  signal = this.#ended.signal;
  /** Says why a poll fails. */
  problems = h("div.problems");

  /** `root` is marked as stale while an answer is overdue, which takes its colours away. */
  constructor(root) {
    document.addEventListener("visibilitychange", () => this.#wakeAll(), { signal: this.signal });
    let wasLive = isLive();
    this.onTick(() => {
      if (isLive() && !wasLive) this.#wakeAll();
      wasLive = isLive();
      const isStale = this.#polls.some((poll) => !poll.isPast && poll.until && !poll.isFresh());
      setAttribute(root, "data-stale", isStale);
      // Without a stream, the banner says it all.
      const errors = new Set(this.#polls.map((poll) => isLive() && poll.error).filter(Boolean));
      patch(
        this.problems,
        [...errors].map((error) => notice("degraded", `${capital(error)}.`)),
      );
    });
  }

  end() {
    this.#ended.abort();
    this.#wakeAll();
  }

  get(path, query) {
    return request(path, { query, signal: this.signal });
  }

  onTick(paint) {
    reports.addEventListener("tick", paint, { signal: this.signal });
    paint();
  }

  onResize(element, paint) {
    // A frame later, so that `paint` may change sizes too.
    const observer = new ResizeObserver(() => requestAnimationFrame(paint));
    observer.observe(element);
    this.signal.addEventListener("abort", () => observer.disconnect());
  }

  /**
   * Runs `load` again and again while the page is visible, never twice at once. What `isPast` does
   * not go stale.
   */
  poll(everyMs, load, { isPast = false } = {}) {
    const nap = new Nap();
    const poll = {
      isPast,
      until: 0,
      error: null,
      wake: () => nap.wake(),
      isFresh: () => isLive() && now() < poll.until,
    };
    this.#polls.push(poll);
    queueMicrotask(async () => {
      while (!this.signal.aborted) {
        await nap.take(document.hidden ? LONGEST_PAUSE : await this.#once(poll, everyMs, load));
      }
    });
    return poll;
  }

  /** Gives the pause. */
  async #once(poll, everyMs, load) {
    const began = now();
    let pause = Math.max(everyMs, 2000);
    try {
      await load();
      // A gateway that is slow to answer is asked less often.
      pause = Math.max(everyMs, Math.min(4 * (now() - began), LONGEST_PAUSE));
      Object.assign(poll, { until: began + pause + GRACE, error: null });
    } catch (error) {
      if (!(error instanceof ApiError)) console.error(error);
      if (error.status === 401) reconnect();
      Object.assign(poll, { until: -1, error: error.message });
    }
    if (!this.signal.aborted) tick();
    return pause;
  }

  #wakeAll() {
    for (const poll of this.#polls) poll.wake();
  }
}
