// Asking for the token.

import { showDialog } from "./dialog.js";
import { h, patch } from "./dom.js";
import { capital } from "./format.js";
import { icon } from "./icons.js";
import { button, notice } from "./parts.js";
import { signIn } from "./session.js";

function form(done, ...buttons) {
  const secret = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const remember = h("input", { type: "checkbox" });
  const outcome = h("div.outcome");

  async function onsubmit(event) {
    event.preventDefault();
    try {
      await signIn(secret.value.trim(), { remember: remember.checked });
      done();
    } catch (error) {
      const why = error.status === 401 ? "the gateway does not know this token" : error.message;
      patch(outcome, notice("degraded", `${capital(why)}.`));
      secret.select();
    }
  }

  const where = ["It is ", h("code", "api.token"), " in the config, or else the file "];
  return h(
    "form.stack",
    { onsubmit },
    h("label.field", "Token", secret),
    h("p.hint", where, h("code", "token"), " in the gateway's data folder."),
    h("label.check", remember, "Remember on this device"),
    outcome,
    h("div.actions", buttons, h("button.primary", "Sign in")),
  );
}

export function askForToken() {
  const close = () => dialog.close();
  const dialog = showDialog("Sign in", form(close, button("Cancel", close)));
}

/** In place of a view that cannot be shown without a token. */
export function signInView(why) {
  const title = h("h1", icon("lock"), "Sign in");
  return h(
    "section.panel.gate",
    title,
    h("p", why),
    form(() => {}),
  );
}
