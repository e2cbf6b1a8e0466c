// The addresses of the views.

import { queryOf, route } from "./api.js";

export const escapedPath = (path) => path.split("/").map(encodeURIComponent).join("/");
export const workerLink = (path) => `#/workers/${escapedPath(path)}`;
export const tagLink = (bridge, tag) => route`#/topics/${bridge}/${tag}`;

export function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** The address's segments and options. */
export function here() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)/);
  return { path: path.split("/").map(decoded), options: new URLSearchParams(query) };
}

/** Puts a view's options into the address, for bookmarks and the way back. */
export function keepOptions(options) {
  history.replaceState(null, "", (location.hash.split("?")[0] || "#/") + queryOf(options));
}
