// Checks an edit, shows its difference and saves it. What somebody else has saved meanwhile is
// merged in and shown first, and is never overwritten unasked.

import { ApiError, hasStatus } from "./api.js";
import { askToConfirm } from "./dialog.js";
import { h } from "./dom.js";
import { normalizeLineEnds } from "./drafts.js";
import { loadFile, send } from "./edit.js";
import { capitalize, formatCount } from "./format.js";
import { notice } from "./parts.js";
import { lineChanges, workerChanges } from "./review.js";
import { mergeSettings, settingText, withValue } from "./settings.js";

/** @typedef {import("./edit.js").ConfigEdit} ConfigEdit */
/** @typedef {import("./edit.js").DraftText} DraftText */

const MAX_PROBLEMS = 20;
const MISSING_TAG = /^(.*?): (?:.*: )?there is no tag ([^\s;]+)/;
const TYPED_SECRET =
  /((?:password|token|secret): )(?!["']?(?:hidden-|\$\{))("(?:\\.|[^"\\])*"|'(?:''|[^'])*'|[^\s{].*?(?=, \w+: |\}+$|$))/gm;

/** Others may be looking at the screen. @param {string} text */
const hideSecrets = (text) => text.replace(TYPED_SECRET, "$1••••••••");

/** @param {string} before @param {string} after */
export const textChanges = (before, after) =>
  lineChanges(hideSecrets(normalizeLineEnds(before)), hideSecrets(normalizeLineEnds(after)));

/** @param {ConfigProblem[]} problems @param {Tone} tone @param {string} title */
export function problemList(problems, tone = "degraded", title = "") {
  const items = problems.slice(0, MAX_PROBLEMS).map(({ cause }) => h("li", cause));
  const rest =
    problems.length > MAX_PROBLEMS &&
    h("li", `and ${formatCount(problems.length - MAX_PROBLEMS, "other")}`);
  return (
    problems.length > 0 &&
    notice(tone, title && h("strong", title), h("ul.causes-list", items, rest))
  );
}

/** Returns the problems for which a request was refused. Any other error is thrown again. @param {unknown} error */
export function problemsOf(error) {
  if (error instanceof ApiError && error.body?.problems) return error.body.problems;
  throw error;
}

/**
 * To the gateway a renamed tag is just missing. This tells the user what to do about that.
 * @param {ConfigProblem} problem
 * @param {ReturnType<ConfigEdit["renames"]>} renames
 */
function withRename(problem, renames) {
  const [, place, missing] = problem.cause.match(MISSING_TAG) ?? [];
  const rename = renames.find(
    ({ from: [, bridge, , tag] }) =>
      missing === `${bridge}.${tag}` || (missing === tag && place.startsWith(`bridges.${bridge}.`)),
  );
  if (!rename) return problem;
  const what = `this still uses ${missing}, which you have renamed to ${rename.to.at(-1)}`;
  return {
    ...problem,
    cause: `${place}: ${what}; change it here too, or give the tag its old name`,
  };
}

/**
 * Returns the edit's text, and what is wrong with it or else what it changes. Throws ApiError.
 * @param {ConfigEdit} edit
 * @returns {Promise<ConfigPreview & {draft?: DraftText}>}
 */
export async function checkEdit(edit, values = edit.values) {
  try {
    const draft = await edit.draft(values);
    const preview = /** @type {ConfigPreview} */ (await send("config/preview", draft));
    const renames = edit.renames(values);
    return { draft, ...preview, problems: preview.problems.map((p) => withRename(p, renames)) };
  } catch (error) {
    return { problems: problemsOf(error), warnings: [], changes: [] };
  }
}

/**
 * Asks whose value to keep for each clash. Returns those for which it is ours, or null if cancelled.
 * @param {import("./settings.js").Clash[]} clashes
 */
async function askAboutClashes(clashes) {
  const ours = new Set();
  /** @param {(typeof clashes)[number]} clash @param {number} index */
  function choice(clash, index) {
    /** @param {string} whose @param {Setting} value @param {boolean} isOurs */
    function option(whose, value, isOurs) {
      const key = `${clash.path.at(-1)}: `;
      const shown =
        value === undefined
          ? "removed"
          : h("code", hideSecrets(key + settingText(value)).slice(key.length, 500));
      const onchange = () => (isOurs ? ours.add(clash) : ours.delete(clash));
      return h(
        "label.check",
        h("input", { type: "radio", name: `clash${index}`, checked: !isOurs, onchange }),
        h("span", `${whose}: `, shown),
      );
    }
    return h(
      "fieldset.clash",
      h("legend", clash.path.join(".")),
      option("Theirs", clash.theirs, false),
      option("Yours", clash.mine, true),
    );
  }
  const content = [
    h(
      "p",
      "Nothing is saved yet. Choose which value to keep. You will then see the difference again.",
    ),
    clashes.map(choice),
  ];
  const isConfirmed = await askToConfirm(
    "Somebody has changed the same settings",
    content,
    "Continue",
    { kind: "broad" },
  );
  return isConfirmed ? clashes.filter((clash) => ours.has(clash)) : null;
}

/**
 * Makes the edit again on the file as it is saved now. Returns false if the user cancels that.
 * @param {ConfigEdit} edit
 */
async function mergeLatest(edit) {
  const latest = await loadFile(edit.saved.file);
  if (latest.version === edit.saved.version) return true;
  /** @type {import("./settings.js").Clash[]} */
  const clashes = [];
  let values = mergeSettings(edit.saved.values, edit.values, latest.values, clashes);
  const ours = clashes.length ? await askAboutClashes(clashes) : [];
  if (!ours) return false;
  for (const { path, mine } of ours) values = withValue(values, path, mine);
  [edit.saved, edit.values] = [latest, values];
  return true;
}

/**
 * Shows what saving a text would change, and asks whether to do it.
 * @param {string} title
 * @param {string} action
 * @param {ConfigPreview} preview
 * @param {[before: string, after: string]} texts
 * @param {...Child} above
 */
export function confirmChanges(title, action, { warnings, changes }, texts, ...above) {
  const content = [
    above,
    problemList(warnings, "uncertain", capitalize(formatCount(warnings.length, "warning"))),
    h("h3", "Workers"),
    workerChanges(changes),
    texts[0] !== texts[1] && [h("h3", "Lines"), textChanges(...texts)],
  ];
  return askToConfirm(title, content, action, { kind: "broad" });
}

/**
 * Saves the edit if it has no problems and the user confirms its difference. The edit is then
 * empty. Otherwise it is kept, and `problems` is empty if the user has cancelled. Throws ApiError.
 * @param {ConfigEdit} edit
 * @param {{title?: string, signal?: AbortSignal}} options
 * @returns {Promise<{isSaved: boolean, problems: ConfigProblem[]}>}
 */
export async function reviewAndApply(edit, { title = "Apply these changes?", signal } = {}) {
  const start = edit.saved;
  const cancelled = { isSaved: false, problems: [] };
  for (;;) {
    if (!(await mergeLatest(edit))) return cancelled;
    if (!edit.isChanged) return { isSaved: true, problems: [] };
    const { file, text, version } = edit.saved;
    const { draft, ...preview } = await checkEdit(edit);
    if (!draft || preview.problems.length) return { isSaved: false, problems: preview.problems };
    const theirs =
      version !== start.version &&
      notice(
        "uncertain",
        h("strong", "Somebody has changed the file meanwhile. "),
        "The difference below is against the file as they saved it.",
        h("details", h("summary", "Their change"), textChanges(start.text, text)),
      );
    const lists = Object.keys(edit.lists);
    const files = h("p.hint", `This is saved in ${[file, ...lists].join(", ")}.`);
    if (
      signal?.aborted ||
      !(await confirmChanges(title, "Apply", preview, [text, draft.text], theirs, files))
    )
      return cancelled;
    try {
      /** @type {ConfigSaved} */
      const saved = await send("config", { ...draft, version }, "PUT");
      const typed = {
        file,
        text: draft.text,
        version: saved.version,
        values: /** @type {Settings} */ (edit.values),
      };
      // Loading again hides the secrets that were typed. The file is saved even if this fails.
      edit.reset(await loadFile(file).catch(() => typed));
      return { isSaved: true, problems: [] };
    } catch (error) {
      if (!hasStatus(error, 409)) return { isSaved: false, problems: problemsOf(error) };
      // A full disk has this status too.
      if ((await loadFile(file)).version === version) throw error;
    }
  }
}
