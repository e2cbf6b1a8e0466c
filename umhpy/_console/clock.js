// The time for deadlines, and the gateway's time for ages. The browser's own may be far off.

let slept = 0;
let skew = Date.now() - performance.now();
let gatewayAhead = skew;

/** Never goes back, and unlike `performance.now()` counts the time that the device was asleep. */
export function now() {
  const ticks = performance.now();
  const jump = Date.now() - ticks - skew;
  skew += jump;
  if (jump > 500) slept += jump;
  return ticks + slept;
}

export const gatewayNow = () => now() + gatewayAhead;

export function setGatewayTime(time, at) {
  gatewayAhead = time - at;
}

/** A pause that can be cut short. A wake-up that comes before the pause is not lost. */
export class Nap {
  #end = null;
  #woken = false;

  async take(ms) {
    if (!this.#woken) {
      let timer;
      await new Promise((end) => (timer = setTimeout((this.#end = end), ms)));
      clearTimeout(timer);
    }
    this.#woken = false;
  }

  wake() {
    this.#woken = true;
    this.#end?.();
  }
}
