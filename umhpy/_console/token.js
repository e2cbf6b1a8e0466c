// Stores the token for this tab, or for this device if the user asks for that.

// Behind a proxy, several gateways may share one origin.
const KEY = `umhpy token ${location.pathname}`;

/**
 * @template T
 * @param {"sessionStorage" | "localStorage"} storage
 * @param {(items: Storage) => T} use
 */
function withStorage(storage, use) {
  try {
    return use(window[storage]);
  } catch {
    // Storage is forbidden, so the token lasts as long as the page.
    return null;
  }
}

/** @param {"sessionStorage" | "localStorage"} storage */
const read = (storage) => withStorage(storage, (items) => items.getItem(KEY));

export let token = read("sessionStorage") ?? read("localStorage");

/** Whether the text can be sent in a header. @param {string} text */
export const isWellFormed = (text) => /^[ -~]+$/.test(text);

/** @param {string} text */
export function storeToken(text, { remember = false } = {}) {
  token = text;
  if (remember) withStorage("sessionStorage", (items) => items.removeItem(KEY));
  withStorage(remember ? "localStorage" : "sessionStorage", (items) => items.setItem(KEY, text));
}

export function forgetToken() {
  token = null;
  withStorage("sessionStorage", (items) => items.removeItem(KEY));
  withStorage("localStorage", (items) => items.removeItem(KEY));
}
