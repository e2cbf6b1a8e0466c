// JSON in which 64-bit integers stay exact, as BigInt.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const LONG = /^-?\d{16,}$/;

/** @param {string} text */
export function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  // Not every tablet's browser gives a reviver the source text.
  /** @param {string} token */
  const wrap = (token) => (LONG.test(token) ? `{"\\u0000":"${token}"}` : token);
  return JSON.parse(text.replace(TOKEN, wrap), (_, value) =>
    typeof value?.["\0"] === "string" ? integer(value["\0"]) : value,
  );
}

/** Serializes a flat object. @param {Record<string, Value>} object */
export function stringify(object) {
  /** @param {Value} value */
  const literal = (value) => (typeof value === "bigint" ? String(value) : JSON.stringify(value));
  return `{${Object.entries(object).map(([key, value]) => `${literal(key)}:${literal(value)}`)}}`;
}

/** @param {string} digits */
export function integer(digits) {
  return Number.isSafeInteger(Number(digits)) ? Number(digits) : BigInt(digits);
}
