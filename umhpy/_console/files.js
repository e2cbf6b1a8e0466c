// Lets the browser save or open an answer as a file. A plain link could not send the token.

import { request } from "./api.js";
import { h } from "./dom.js";

/**
 * `link` has the link's attributes, such as `download` or `target`. Throws ApiError.
 * @param {string} path
 * @param {Query} query
 * @param {Attributes} link
 */
export async function openAsFile(path, query, link) {
  const blob = await request(path, {
    query,
    timeout: 600_000,
    read: (response) => response.blob(),
  });
  const href = URL.createObjectURL(blob);
  h("a", { href, ...link }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
