// Two clocks: a monotonic one for deadlines, and the gateway's for ages. The browser's own wall
// clock may be far off.

let slept = 0;
let skew = Date.now() - performance.now();
let gatewayOffset = skew;

/** Never goes back. Unlike `performance.now()`, it counts the time that the device was asleep. */
export function now() {
  const ticks = performance.now();
  const jump = Date.now() - ticks - skew;
  skew += jump;
  if (jump > 500) slept += jump;
  return ticks + slept;
}

export const gatewayNow = () => now() + gatewayOffset;

/**
 * Records that the gateway's clock read `time` when `now()` was `at`.
 * @param {number} time
 * @param {number} at
 */
export function setGatewayTime(time, at) {
  gatewayOffset = time - at;
}

/** A sleep that `wake` ends early. If `wake` is called first, the next sleep ends at once. */
export class Sleeper {
  /** @type {((value?: unknown) => void) | null} */
  #end = null;
  #woken = false;

  /** @param {number} ms */
  async sleep(ms) {
    if (!this.#woken) {
      let timer;
      await new Promise((resolve) => {
        this.#end = resolve;
        timer = setTimeout(resolve, ms);
      });
      clearTimeout(timer);
    }
    this.#woken = false;
  }

  wake() {
    this.#woken = true;
    this.#end?.();
  }
}
