// Edits of the config's files. They outlast a visit to another view, and a new sign-in.

import { MINE, THEIRS, merged } from "./diff.js";

const drafts = new Map();

// A text area knows only \n.
export const plain = (text) => text.replace(/\r\n?/g, "\n");

class Draft {
  base = "";
  text = "";

  get isChanged() {
    return this.text !== this.base;
  }

  /** With the line ends that the file has. */
  get toSave() {
    return this.text.replaceAll("\n", this.lineEnd);
  }

  /** The lines at which a merge has left a marker. */
  get conflicts() {
    return this.text
      .split("\n")
      .flatMap((line, index) => (line === MINE || line === THEIRS ? [index + 1] : []));
  }

  /** Moves the edit onto what the gateway has now. */
  rebase({ text, version }) {
    this.text = this.isChanged ? merged(this.base, this.text, plain(text)) : plain(text);
    this.base = plain(text);
    this.version = version;
    this.lineEnd = text.includes("\r\n") ? "\r\n" : "\n";
  }
}

/** For a file as the gateway has sent it. An unsaved edit stays on the version that it was made on. */
export function draftOf(answer) {
  if (!drafts.has(answer.file)) drafts.set(answer.file, new Draft());
  const draft = drafts.get(answer.file);
  if (!draft.isChanged) draft.rebase(answer);
  return draft;
}

export const hasUnsavedDrafts = () => [...drafts.values()].some((draft) => draft.isChanged);
