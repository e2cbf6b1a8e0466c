// The status card: the only thing that shows a worker's state. It is given a path and never a
// state, so it can show nothing but that worker's report, or "unknown".

import { gatewayNow } from "./clock.js";
import { h, patch, setAttribute, setText } from "./dom.js";
import { capitalize, formatDuration, formatTime } from "./format.js";
import { icon } from "./icons.js";
import { workerLink } from "./links.js";
import { exists, isLive, reportOf, reports } from "./reports.js";

/** @type {Set<StatusCard>} */
const onScreen = new Set();
reports.addEventListener("tick", () => {
  for (const card of onScreen) card.render();
});

/** @param {string} path */
function whyUnknown(path) {
  if (!isLive()) return "no current report from the gateway";
  return exists(path) ? "its last report has expired" : "the gateway has no such worker";
}

export class StatusCard extends HTMLElement {
  #path = "";
  #health = "";
  #icon = h("span.status-icon");
  #state = h("span.status-state");
  #name = h("span.status-name");
  #reason = h("span.status-reason");
  #since = h("span.status-since");

  connectedCallback() {
    onScreen.add(this);
    this.render();
  }

  disconnectedCallback() {
    onScreen.delete(this);
  }

  /** @param {string} path */
  follow(path, label = path) {
    if (!this.firstChild)
      this.append(this.#name, this.#icon, this.#state, this.#reason, this.#since);
    this.#path = path;
    setAttribute(this, "data-path", path);
    const cut = label.lastIndexOf("/") + 1;
    patch(this.#name, cut > 0 && h("span.dim", label.slice(0, cut)), label.slice(cut));
    this.render();
  }

  render() {
    if (!this.#path) return;
    const report = reportOf(this.#path);
    const health = report?.health ?? "unknown";
    const reason = report?.reason ?? whyUnknown(this.#path);
    if (health !== this.#health) patch(this.#icon, icon(health));
    this.#health = health;
    setAttribute(this, "data-tone", health);
    setAttribute(this, "data-inherited", Boolean(report?.inherited));
    setText(this.#state, capitalize(report?.state ?? "unknown"));
    setText(this.#reason, reason);
    setText(this.#since, report ? `for ${formatDuration(gatewayNow() - report.since_ms)}` : "");
    setAttribute(this.#reason, "title", reason);
    setAttribute(this.#since, "title", report && `since ${formatTime(report.since_ms)}`);
  }
}

customElements.define("status-card", StatusCard);

/**
 * Without a path, the card stays empty until `follow` is called.
 * @param {"hero" | "card" | "row" | "badge"} form
 * @param {string} [path]
 * @param {string} [label]
 */
export function statusCard(form, path, label) {
  const card = new StatusCard();
  card.className = form;
  if (path) card.follow(path, label);
  return card;
}

/**
 * A card that links to its worker's page.
 * @param {"hero" | "card" | "badge"} form
 * @param {string} path
 * @param {string} [label]
 */
export function linkedCard(form, path, label) {
  return h("a.linked", { href: workerLink(path) }, statusCard(form, path, label));
}
