// A view's lifetime. A view starts its polls and listeners through its scope, and they end with it.

import { ApiError, hasStatus, request } from "./api.js";
import { now, Sleeper } from "./clock.js";
import { h, patch, setAttribute } from "./dom.js";
import { capitalize, messageOf } from "./format.js";
import { notice } from "./parts.js";
import { isLive, reports, tick } from "./reports.js";
import { reconnect } from "./stream.js";

/**
 * @typedef {object} Poll
 * @property {boolean} isHistory Whether it loads history, which does not go stale.
 * @property {number} until When the last answer goes stale. It is 0 before the first attempt.
 * @property {string} error Why the last attempt failed, or "".
 * @property {() => void} wake Loads again without waiting.
 * @property {() => boolean} isFresh
 */

const MAX_PAUSE = 10_000;
// An answer stays fresh for this much longer than the pause after it.
const GRACE = 5000;

export class Scope {
  #ended = new AbortController();
  /** @type {Poll[]} */
  #polls = [];
  signal = this.#ended.signal;
  /** Says why a poll fails. */
  problems = h("div.problems");

  /**
   * While an answer is overdue, `root` is marked as stale, which removes its colours.
   * @param {Element} root
   */
  constructor(root) {
    document.addEventListener("visibilitychange", () => this.#wakeAll(), { signal: this.signal });
    let wasLive = isLive();
    this.onTick(() => {
      if (isLive() && !wasLive) this.#wakeAll();
      wasLive = isLive();
      const isStale = this.#polls.some((poll) => !poll.isHistory && poll.until && !poll.isFresh());
      setAttribute(root, "data-stale", isStale);
      // Without a stream, the banner already says what is wrong.
      const errors = new Set(isLive() ? this.#polls.map((poll) => poll.error).filter(Boolean) : []);
      patch(
        this.problems,
        [...errors].map((error) => notice("degraded", `${capitalize(error)}.`)),
      );
    });
  }

  end() {
    this.#ended.abort();
    this.#wakeAll();
  }

  /**
   * @template T
   * @param {string} path
   * @param {Query} [query]
   * @returns {Promise<T>}
   */
  get(path, query) {
    return request(path, { query, signal: this.signal });
  }

  /** @param {() => void} render */
  onTick(render) {
    reports.addEventListener("tick", render, { signal: this.signal });
    render();
  }

  /** @param {Element} element @param {() => void} render */
  onResize(element, render) {
    // It runs a frame later, so that `render` may change sizes too.
    const observer = new ResizeObserver(() => requestAnimationFrame(render));
    observer.observe(element);
    this.signal.addEventListener("abort", () => observer.disconnect());
  }

  /**
   * Calls `load` repeatedly while the page is visible. The calls never overlap.
   * @param {number} everyMs
   * @param {() => unknown} load
   */
  poll(everyMs, load, { isHistory = false } = {}) {
    const sleeper = new Sleeper();
    /** @type {Poll} */
    const poll = {
      isHistory,
      until: 0,
      error: "",
      wake: () => sleeper.wake(),
      isFresh: () => isLive() && now() < poll.until,
    };
    this.#polls.push(poll);
    queueMicrotask(async () => {
      while (!this.signal.aborted) {
        await sleeper.sleep(
          document.hidden ? MAX_PAUSE : await this.#loadOnce(poll, everyMs, load),
        );
      }
    });
    return poll;
  }

  /**
   * Loads once, and returns how long to wait before the next time.
   * @param {Poll} poll
   * @param {number} everyMs
   * @param {() => unknown} load
   */
  async #loadOnce(poll, everyMs, load) {
    const began = now();
    let pause = Math.max(everyMs, 2000);
    try {
      await load();
      // A gateway that is slow to answer is asked less often.
      pause = Math.max(everyMs, Math.min(4 * (now() - began), MAX_PAUSE));
      Object.assign(poll, { until: began + pause + GRACE, error: "" });
    } catch (error) {
      if (!(error instanceof ApiError)) console.error(error);
      if (hasStatus(error, 401)) reconnect();
      Object.assign(poll, { until: -1, error: messageOf(error) });
    }
    if (!this.signal.aborted) tick();
    return pause;
  }

  #wakeAll() {
    for (const poll of this.#polls) poll.wake();
  }
}
