// Builds and reads the URLs of the views.

import { queryOf, route } from "./api.js";

/** @param {string} path */
export const escapedPath = (path) => path.split("/").map(encodeURIComponent).join("/");
/** @param {string} path */
export const workerLink = (path) => `#/workers/${escapedPath(path)}`;
/** @param {string} bridge @param {string} tag */
export const tagLink = (bridge, tag) => route`#/topics/${bridge}/${tag}`;

/** @param {string} text */
export function decodeSegment(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** Returns the path segments and the options in the current URL's fragment. */
export function currentRoute() {
  const [, path = "", query] = location.hash.match(/^#?\/?([^?]*)\??(.*)/) ?? [];
  return { path: path.split("/").map(decodeSegment), options: new URLSearchParams(query) };
}

/** Puts a view's options into the URL, for bookmarks and the Back button. @param {Query} options */
export function saveOptionsInUrl(options) {
  history.replaceState(null, "", (location.hash.split("?")[0] || "#/") + queryOf(options));
}
