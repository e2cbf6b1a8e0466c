// Requests to the gateway. Addresses are relative, so a proxy may put a prefix before them.

import { parse, stringify } from "./json.js";
import { token } from "./token.js";

/** `status` is 0 if no answer came. */
export class ApiError extends Error {
  constructor(status, body) {
    const fallback = status ? `the answer was HTTP ${status}` : "the gateway does not answer";
    super(body?.error ?? body?.reason ?? fallback);
    this.status = status;
    this.body = body;
  }
}

/** A template tag that escapes what is put into a path. */
export const route = (parts, ...names) => String.raw(parts, ...names.map(encodeURIComponent));

export function queryOf(options = {}) {
  const given = Object.entries(options).filter(([, value]) => value != null && value !== "");
  return given.map(([key, value], n) => (n ? "&" : "?") + route`${key}=${value}`).join("");
}

/** Gives the response once its head is there, if that says OK. */
export async function open(path, { method, query, body, signal, bearer = token }) {
  const headers = {};
  if (bearer) headers.Authorization = `Bearer ${bearer}`;
  if (body) headers["Content-Type"] = "application/json";
  const options = { method, headers, signal, body: body && stringify(body), cache: "no-store" };
  const response = await fetch(`api/v1/${path}${queryOf(query)}`, options);
  if (response.ok) return response;
  throw new ApiError(response.status, await json(response).catch(() => null));
}

const json = async (response) => parse(await response.text());

/** Gives the parsed answer, or throws ApiError. */
export async function request(path, { signal, timeout = 15_000, read = json, ...options } = {}) {
  const attempt = new AbortController();
  const abort = () => attempt.abort();
  const timer = setTimeout(abort, timeout);
  signal?.addEventListener("abort", abort);
  try {
    return await read(await open(path, { ...options, signal: attempt.signal }));
  } catch (error) {
    throw error instanceof ApiError ? error : new ApiError(0);
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
}
