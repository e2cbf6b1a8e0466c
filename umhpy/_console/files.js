// Answers that the browser saves or shows itself. A plain link could not send the token.

import { request } from "./api.js";
import { h } from "./dom.js";

/** `link` has the attributes that say what becomes of it. Throws ApiError. */
export async function handOver(path, query, link) {
  const blob = await request(path, {
    query,
    timeout: 600_000,
    read: (response) => response.blob(),
  });
  const href = URL.createObjectURL(blob);
  h("a", { href, ...link }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
