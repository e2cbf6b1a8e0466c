// The config editor: check, review, save, and earlier versions.

import { queryOf, request, route } from "./api.js";
import { confirmed } from "./dialog.js";
import { h, patch, setText } from "./dom.js";
import { draftOf, plain } from "./drafts.js";
import { yamlEditor } from "./editor.js";
import { capital, count, moment } from "./format.js";
import { button, heading, mark, notice, panel, select, table } from "./parts.js";
import { lineChanges, workerChanges } from "./review.js";
import { session } from "./session.js";
import { signInView } from "./signin.js";
import { linkedCard } from "./status.js";

const TYPING_PAUSE = 600;
const MAX_PROBLEMS = 50;
// A config with many tags takes its time to load.
const TIMEOUT = 120_000;
const CONFLICT = "keep the lines that you want, and remove the three marker lines";

class ConfigPage {
  #scope;
  #name;
  #draft = null;
  #loadedVersion = null;
  #isWritable = false;
  #isBusy = false;
  #timer;
  #checks = Promise.resolve();
  #editor;
  #files = select("File", [], "", (file) => (location.hash = `#/config${queryOf({ file })}`));
  #state = h("span.dim");
  #outcome = h("div.outcome");
  #findings = h("div.padded.stack", { "aria-live": "polite" });
  #discard = button("Discard…", () =>
    this.#alone(() => this.#replace(this.#draft.base, "Discard")),
  );
  #save = button("Review and save…", () => this.#alone(() => this.#review()), "primary");
  #versions = table(
    [
      ["Time", (version) => moment(version.time_ms)],
      [
        "",
        ({ id }) => button("Restore", () => this.#alone(() => this.#restore(id)), "small"),
        "tight control",
      ],
    ],
    "Each save keeps the version before it.",
    ({ id }) => id,
  );

  constructor(scope, name) {
    this.#scope = scope;
    this.#name = name;
    this.#editor = yamlEditor(scope, (text) => this.#edited(text));
    this.#editor.set("", { readOnly: true });
    this.#paintButtons();
    // Until it is edited, the text follows the file.
    scope.poll(5000, () => this.#isBusy || this.#draft?.isChanged || this.#load());
    const onkeydown = (event) => {
      if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      this.#save.click();
    };
    addEventListener("keydown", onkeydown, { signal: scope.signal });
  }

  get content() {
    const side = [
      h("section.panel.lead", linkedCard("card", "config")),
      panel("Check", this.#findings),
      panel("Earlier versions", this.#versions),
    ];
    return [
      heading(["Config", this.#state], this.#files, this.#discard, this.#save),
      this.#outcome,
      h("div.config", h("section.panel", this.#editor.element), h("div.stack", side)),
    ];
  }

  async #load() {
    const answer = await this.#scope.get("config", { file: this.#name });
    if (answer.version === this.#loadedVersion) return;
    [this.#name, this.#draft, this.#isWritable] = [answer.file, draftOf(answer), answer.writable];
    this.#files.hidden = answer.files.length < 2;
    this.#files.offer(
      answer.files.map((file) => [file, file]),
      answer.file,
    );
    if (!answer.writable)
      this.#say("neutral", "The gateway cannot write this file, so it can only be read here.");
    this.#show(this.#draft.text);
    const { versions } = await this.#scope.get("config/versions");
    this.#versions.show(versions.filter(({ file }) => file === this.#name));
    this.#loadedVersion = this.#draft.version;
  }

  #say(tone, text) {
    patch(this.#outcome, notice(tone, text));
  }

  #paintButtons() {
    const isChanged = Boolean(this.#draft?.isChanged);
    this.#discard.disabled = !isChanged;
    this.#save.disabled = !isChanged || !this.#isWritable;
    setText(this.#state, isChanged ? "not saved" : "");
  }

  #show(text) {
    this.#editor.set(text, { readOnly: !this.#isWritable });
    this.#edited(text, 0);
  }

  #edited(text, pause = TYPING_PAUSE) {
    this.#draft.text = text;
    this.#paintButtons();
    patch(this.#findings, mark("busy", "Checking…"));
    clearTimeout(this.#timer);
    // One check at a time, and none of a text that has changed since.
    const check = () => text === this.#draft.text && !this.#scope.signal.aborted && this.#check();
    this.#timer = setTimeout(
      () => (this.#checks = this.#checks.then(check).catch(() => {})),
      pause,
    );
  }

  async #check() {
    const { text, toSave, conflicts } = this.#draft;
    const file = this.#name;
    try {
      const preview = conflicts.length
        ? { problems: conflicts.map((line) => ({ file, line, cause: CONFLICT })) }
        : await request("config/preview", {
            method: "POST",
            body: { file, text: toSave },
            timeout: TIMEOUT,
          });
      if (text === this.#draft.text) this.#paintFindings(preview);
      return preview;
    } catch (error) {
      patch(
        this.#findings,
        mark("unknown", "Not checked"),
        h("p.hint", `${capital(error.message)}.`),
      );
      throw error;
    }
  }

  #paintFindings({ problems, changes }) {
    const isHere = ({ file, line }) => file === this.#name && line;
    const item = (problem) => {
      const { file, line, cause } = problem;
      const place = isHere(problem)
        ? button(`Line ${line}`, () => this.#editor.goTo(line), "link")
        : h("strong", line ? `${file}, line ${line}` : file);
      return h("li", place, h("span", cause));
    };
    this.#editor.markLines(problems.filter(isHere).map(({ line }) => line));
    if (problems.length) {
      const list = h("ul.findings", problems.slice(0, MAX_PROBLEMS).map(item));
      patch(this.#findings, mark("degraded", count(problems.length, "problem")), list);
    } else
      patch(
        this.#findings,
        mark("healthy", "No problems"),
        this.#draft.isChanged && workerChanges(changes),
      );
  }

  async #alone(action) {
    if (this.#isBusy) return;
    this.#isBusy = true;
    patch(this.#outcome);
    try {
      await action();
    } catch (error) {
      this.#say("degraded", `${capital(error.message)}. Your edit is still here.`);
    } finally {
      this.#isBusy = false;
    }
  }

  /** Whether the text was replaced. An unsaved edit goes only if the user agrees. */
  async #replace(text, verb) {
    const { isChanged, base, text: edit } = this.#draft;
    const options = { kind: "broad", tone: "danger" };
    if (
      isChanged &&
      !(await confirmed("Discard your edit?", lineChanges(base, edit), verb, options))
    )
      return false;
    this.#show(text);
    return true;
  }

  async #restore(id) {
    const { text, time_ms } = await this.#scope.get(route`config/versions/${id}`);
    if (!(await this.#replace(plain(text), "Discard and restore"))) return;
    const next = this.#draft.isChanged
      ? "Review and save it to put it in force."
      : "It is the same as the file.";
    this.#say("neutral", `The version of ${moment(time_ms)} is in the editor. ${next}`);
  }

  async #review() {
    const draft = this.#draft;
    const { base, text, toSave, version } = draft;
    // Against a newer file, the preview would list somebody else's changes as undone.
    if (await this.#mergedIn()) return;
    const { problems, changes } = await this.#check();
    if (problems.length)
      return this.#say(
        "degraded",
        `Not saved: the config has ${count(problems.length, "problem")}.`,
      );
    const content = [
      h("h3", "Workers"),
      workerChanges(changes),
      h("h3", "Lines"),
      lineChanges(base, text),
    ];
    if (
      this.#scope.signal.aborted ||
      !(await confirmed(`Save ${this.#name}?`, content, "Save", { kind: "broad" }))
    )
      return;
    try {
      const body = { file: this.#name, text: toSave, version };
      const saved = await request("config", { method: "PUT", body, timeout: TIMEOUT });
      [draft.base, draft.version] = [text, saved.version];
    } catch (error) {
      if (error.body?.problems) this.#paintFindings(error.body);
      if (error.status === 409 && (await this.#mergedIn())) return;
      throw error;
    }
    this.#say("neutral", "Saved. The gateway follows the file.");
    this.#paintButtons();
    // The gateway hides the secrets that were typed. The file is saved even if this fails.
    await this.#load().catch(() => {});
  }

  /** Whether somebody else has changed the file. If so, both edits are then in the editor. */
  async #mergedIn() {
    const draft = this.#draft;
    const latest = await this.#scope.get("config", { file: this.#name });
    if (latest.version === draft.version) return false;
    const theirs = lineChanges(draft.base, plain(latest.text));
    draft.rebase(latest);
    this.#show(draft.text);
    if (!draft.isChanged) {
      this.#say("neutral", "The file already has your edit.");
      return true;
    }
    if (draft.conflicts.length) this.#editor.goTo(draft.conflicts[0]);
    const next = draft.conflicts.length
      ? "Where you both changed the same lines, the editor has both versions. Choose, and save again."
      : "Their change and yours are both in the editor. Save again to put yours in force.";
    const summary = [h("strong", "Not saved: somebody has changed the file meanwhile. "), next];
    this.#say("uncertain", [summary, h("details", h("summary", "Their change"), theirs)]);
    return true;
  }
}

export function configView(scope, options) {
  if (!session.access.config)
    return signInView("The config can be read and changed only with the main token.");
  return new ConfigPage(scope, options.get("file")).content;
}
