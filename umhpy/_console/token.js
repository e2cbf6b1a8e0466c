// Where the token is kept: for this tab, or on request for this device.

// Behind a proxy, several gateways may share one origin.
const KEY = `umhpy token ${location.pathname}`;

function stored(storage, use) {
  try {
    return use(window[storage]);
  } catch {
    // Storage is forbidden, so the token lasts as long as the page.
    return null;
  }
}

const read = (storage) => stored(storage, (items) => items.getItem(KEY));

export let token = read("sessionStorage") ?? read("localStorage");

/** Whether it can go into a header at all. */
export const isWellFormed = (text) => /^[ -~]+$/.test(text);

export function keepToken(text, { remember = false } = {}) {
  token = text;
  if (remember) stored("sessionStorage", (items) => items.removeItem(KEY));
  stored(remember ? "localStorage" : "sessionStorage", (items) => items.setItem(KEY, text));
}

export function forgetToken() {
  token = null;
  for (const storage of ["sessionStorage", "localStorage"]) {
    stored(storage, (items) => items.removeItem(KEY));
  }
}
