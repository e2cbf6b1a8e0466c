// The plan that this gateway takes part in: the state of each component in each stage.

import { h, patch } from "./dom.js";
import { capitalize, formatDuration, NONE } from "./format.js";
import { emptyState, figure, heading, panel, statusLabel } from "./parts.js";
import { exists } from "./reports.js";
import { linkedCard } from "./status.js";

/** @type {Record<string, Tone>} */
const TONES = {
  passed: "healthy",
  failed: "degraded",
  running: "busy",
  waiting: "neutral",
  skipped: "neutral",
};

/**
 * Without a fresh answer, a state that can still change is shown as unknown.
 * @param {string} state
 * @param {boolean} isFresh
 */
function stateMark(state, isFresh) {
  const known = isFresh || (state !== "running" && state !== "waiting") ? state : "unknown";
  return statusLabel(TONES[known] ?? "unknown", capitalize(known));
}

/** @param {Plan} plan @param {boolean} isFresh */
function matrix(plan, isFresh) {
  /** @param {string} stage */
  const column = (stage) => ({
    "aria-current": plan.outcome === "running" && stage === plan.stage && "step",
  });
  /** @param {Plan["components"][number]} component @param {string} stage */
  const cell = (component, stage) => {
    const { state, reason } = Object.hasOwn(component.stages, stage) ? component.stages[stage] : {};
    return h(
      "td.wide.titled",
      { ...column(stage), "data-title": stage },
      state ? stateMark(state, isFresh) : NONE,
      reason && h("div.hint", reason),
    );
  };
  return h(
    "table.matrix",
    h(
      "thead",
      h(
        "tr",
        h("th", "Component"),
        plan.stages.map((stage) => h("th", column(stage), stage)),
      ),
    ),
    h(
      "tbody",
      plan.components.map((each) =>
        h(
          "tr",
          h("td.label", { "data-title": "Component" }, each.name),
          plan.stages.map((stage) => cell(each, stage)),
        ),
      ),
    ),
  );
}

/** @param {Scope} scope */
export function planView(scope) {
  /** @type {PlanAnswer | null} */
  let answer = null;
  const [title, grid, none, worker] = [
    h("div.reading"),
    h("div.table"),
    h("div.outcome"),
    h("div.outcome"),
  ];
  const [agent, stage, lease] = ["Agent", "Stage", "Lease"].map((label) => figure(label));
  const summary = h("section.panel.summary", title, h("div.figures", agent, stage, lease));
  const content = h("div.stack", { hidden: true }, summary, panel("Components", grid));

  const poll = scope.poll(1000, async () => {
    answer = await scope.get("plan");
  });

  scope.onTick(() => {
    patch(worker, exists("plan") && h("section.panel.lead", linkedCard("card", "plan")));
    if (!answer) return;
    const { plan, allowed, now_ms } = answer;
    const how = allowed
      ? ["Start one with ", h("code", "umhpy plan run"), "."]
      : "This gateway's config does not allow plans.";
    patch(none, !plan && h("section.panel", emptyState("No plan is running", h("span", how))));
    content.hidden = !plan;
    if (!plan) return;
    patch(
      title,
      h("div.plan-name", plan.name),
      h("div.reading-quality", stateMark(plan.outcome, poll.isFresh())),
    );
    agent.set(plan.agent);
    stage.set(
      plan.stage ?? NONE,
      plan.stage ? `${plan.stages.indexOf(plan.stage) + 1} of ${plan.stages.length}` : "",
    );
    if (plan.lease_until_ms == null) lease.set(NONE);
    else lease.set(formatDuration(plan.lease_until_ms - now_ms), "left unless it is renewed");
    patch(grid, matrix(plan, poll.isFresh()));
  });
  return [heading("Plan"), worker, none, content];
}
