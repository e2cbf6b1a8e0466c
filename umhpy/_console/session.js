// Which gateway this is, and what the token allows there.

import { ApiError, hasStatus, request } from "./api.js";
import { forgetToken, isWellFormed, storeToken, token } from "./token.js";

/** @type {GatewayInfo["access"]} */
const NO_ACCESS = { holder: null, config: false, write: [] };

/** Sends "change" when any of its fields has changed. */
export const session = Object.assign(new EventTarget(), {
  name: "",
  version: "",
  access: NO_ACCESS,
  /** Whether the gateway has answered yet. */
  isKnown: false,
  /** Whether even reading needs a token that we do not have. */
  isLocked: false,
});

/** @param {Partial<typeof session>} fields */
function update(fields) {
  const before = JSON.stringify(session);
  Object.assign(session, fields);
  if (JSON.stringify(session) !== before) session.dispatchEvent(new Event("change"));
}

/** @param {GatewayInfo} gateway */
function setGateway({ name, version, access }) {
  update({ name, version, access, isKnown: true, isLocked: false });
}

/** @param {AbortSignal} signal */
export async function refreshSession(signal) {
  const bearer = token;
  try {
    /** @type {GatewayInfo} */
    const gateway = await request("gateway", { bearer, signal });
    if (bearer === token) setGateway(gateway);
  } catch (error) {
    if (hasStatus(error, 401) && bearer === token) {
      update({ access: NO_ACCESS, isKnown: true, isLocked: true });
    }
    throw error;
  }
}

/**
 * Stores the token if the gateway accepts it. Otherwise it throws ApiError.
 * @param {string} bearer
 * @param {{remember: boolean}} options
 */
export async function signIn(bearer, options) {
  if (!isWellFormed(bearer)) throw new ApiError(401);
  /** @type {GatewayInfo} */
  const gateway = await request("gateway", { bearer });
  if (!gateway.access.holder) throw new ApiError(401);
  forgetToken();
  storeToken(bearer, options);
  setGateway(gateway);
}

export function signOut() {
  forgetToken();
  update({ access: NO_ACCESS });
}

/** @param {string} bridge */
export function mayWrite(bridge) {
  const { write } = session.access;
  return Array.isArray(write) ? write.includes(bridge) : write;
}
