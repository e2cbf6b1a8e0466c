// Modal dialogs.

import { h } from "./dom.js";
import { button } from "./parts.js";

/** @param {string} title @param {Child} content */
export function showDialog(title, content, kind = "narrow") {
  const dialog = h(`dialog.${kind}`, { "aria-label": title }, h("h2", title), content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/**
 * Asks the user to confirm. Cancel has the focus, so that a second Enter changes nothing.
 * @param {string} title
 * @param {Child} content
 * @param {string} action
 * @param {{kind?: string, tone?: string}} options
 * @returns {Promise<boolean>}
 */
export function askToConfirm(title, content, action, { kind, tone = "primary" } = {}) {
  const cancel = button("Cancel", () => dialog.close());
  // The second click of a double click was meant for whatever was here before the dialog.
  const confirmButton = button(action, (event) => event.detail < 2 && dialog.close("yes"), tone);
  const parts = [h("div.dialog-body", content), h("div.actions", cancel, confirmButton)];
  const dialog = showDialog(title, parts, kind);
  cancel.focus();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"));
  });
}
