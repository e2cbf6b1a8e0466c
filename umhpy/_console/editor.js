// A text area for YAML. Line numbers, colours and problems are drawn behind its visible lines.

import { h, patch } from "./dom.js";

const KEY = /("[^"]*"|'[^']*')|((?:^|\s)#.*)|([\w.-]+(?=:(?:\s|$)))/g;
const MAX_COLOURED = 2000;

/** @param {string} line */
function highlight(line) {
  if (line.length > MAX_COLOURED) return line;
  const parts = [];
  let at = 0;
  for (const { 0: text, 1: quoted, 2: comment, index } of line.matchAll(KEY)) {
    parts.push(
      line.slice(at, index),
      h(`span.${quoted ? "quoted" : comment ? "comment" : "name"}`, text),
    );
    at = index + text.length;
  }
  return [parts, line.slice(at)];
}

/** @param {Scope} scope @param {(text: string) => void} onchange */
export function yamlEditor(scope, onchange) {
  let [lines, problemLines] = [[""], new Set()];
  const [numbers, backdrop] = [h("div"), h("div")];
  const plainText = {
    spellcheck: "false",
    autocapitalize: "off",
    autocomplete: "off",
    autocorrect: "off",
    wrap: "off",
  };
  const area = h("textarea", {
    "aria-label": "Config text",
    ...plainText,
    onscroll: render,
    oninput,
    onkeydown,
  });
  /** @param {string} kind @param {Child} content */
  const layer = (kind, content) => h(`div.${kind}`, { "aria-hidden": "true" }, content);
  const element = h("div.editor", layer("gutter", numbers), layer("backdrop", backdrop), area);
  const lineHeight = () => parseFloat(getComputedStyle(area).lineHeight);

  function render() {
    if (!area.isConnected) return;
    const first = Math.max(0, Math.floor(area.scrollTop / lineHeight()) - 1);
    const visible = lines.slice(first, first + Math.ceil(area.clientHeight / lineHeight()) + 2);
    /** @param {number} n @param {Child} content */
    const row = (n, content) => h(problemLines.has(first + n + 1) ? "div.faulty" : "div", content);
    patch(
      numbers,
      visible.map((_, n) => row(n, first + n + 1)),
    );
    patch(
      backdrop,
      visible.map((line, n) => row(n, highlight(line))),
    );
    const top = first * lineHeight() - area.scrollTop;
    numbers.style.transform = `translateY(${top}px)`;
    backdrop.style.transform = `translate(${-area.scrollLeft}px, ${top}px)`;
  }

  function oninput() {
    lines = area.value.split("\n");
    render();
    onchange(area.value);
  }

  /** Keeps the indentation on Enter. Tab still leaves the editor. @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key !== "Enter" || event.isComposing || area.readOnly) return;
    const before = area.value.slice(0, area.selectionStart);
    const indent = before.slice(before.lastIndexOf("\n") + 1).match(/^ */)?.[0];
    // Unlike setting the value, this can be undone.
    if (indent && document.execCommand("insertText", false, `\n${indent}`)) event.preventDefault();
  }

  scope.onResize(area, render);
  return {
    element,
    /** @param {string} text */
    set(text, { readOnly = area.readOnly } = {}) {
      if (area.value !== text) {
        // A new value would send the caret to the end.
        const caret = area.selectionStart;
        area.value = text;
        area.setSelectionRange(caret, caret);
      }
      area.readOnly = readOnly;
      lines = text.split("\n");
      render();
    },
    /** @param {number[]} found */
    markLines(found) {
      problemLines = new Set(found);
      render();
    },
    /** @param {number} line */
    goTo(line) {
      const start = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
      area.focus();
      area.setSelectionRange(start, start);
      area.scrollTo(0, line * lineHeight() - area.clientHeight / 2);
    },
  };
}
