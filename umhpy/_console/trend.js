// The trend chart. Numbers are drawn as steps, and booleans and text as a lane for each value.

import { timeTicks, valueTicks } from "./axes.js";
import { h, patch, setText, svg } from "./dom.js";
import { formatCount, formatTime, formatValue, withUnit } from "./format.js";
import { isNumber } from "./steps.js";

/** @typedef {(value: number) => number} ToPixels */
/** @typedef {{steps: Step[], from: number, to: number, unit?: string}} TrendData */
/**
 * @typedef {object} Drawing
 * @property {[level: number, text: string][]} labels For the y axis, at levels from 0 to 1.
 * @property {(x: ToPixels, y: ToPixels) => SVGElement[]} draw
 */

const MAX_LANES = 8;
const MAX_LABEL = 22;

/** @param {string} text */
const shortened = (text) => (text.length > MAX_LABEL ? `${text.slice(0, MAX_LABEL - 1)}…` : text);

/** @param {Step[]} steps @returns {Drawing} */
function line(steps) {
  const numbers = steps.map((step) => Number(step.value));
  const ticks = valueTicks(Math.min(...numbers), Math.max(...numbers));
  const [low, high] = [ticks[0][0], ticks[ticks.length - 1][0]];
  /** @param {Step["value"]} value */
  const level = (value) => (Number(value) - low) / (high - low);
  return {
    labels: ticks.map(([value, text]) => [level(value), text]),
    draw(x, y) {
      let [solid, dashed, area] = ["", "", ""];
      for (const [index, step] of steps.entries()) {
        const last = steps[index - 1];
        const [left, right, top] = [x(step.from), x(step.to), y(level(step.value))];
        if (step.assumed) dashed += `M${left} ${top}H${right}`;
        else {
          solid +=
            last?.to === step.from && !last.assumed
              ? `V${top}H${right}`
              : `M${left} ${top}H${right}`;
          area += `M${left} ${y(0)}V${top}H${right}V${y(0)}z`;
        }
      }
      return [
        svg("path.area", { d: area }),
        svg("path.line.assumed", { d: dashed }),
        svg("path.line", { d: solid }),
      ];
    },
  };
}

/** @param {Step[]} steps @returns {Drawing} */
function lanes(steps) {
  const recent = [...new Set(steps.map((step) => formatValue(step.value)).reverse())];
  const names = recent.slice(0, recent.length > MAX_LANES ? MAX_LANES - 1 : MAX_LANES).sort();
  const labels = recent.length > MAX_LANES ? ["(others)", ...names] : names;
  /** @param {number} index */
  const level = (index) => (index + 0.5) / labels.length;
  return {
    labels: labels.map((name, index) => [level(index), shortened(name)]),
    draw(x, y) {
      const half = Math.min(12, (y(0) - y(1)) / labels.length / 3);
      /** @param {Step} step */
      const bar = (step) => {
        const middle = y(level(Math.max(0, labels.indexOf(formatValue(step.value)))));
        return `M${x(step.from)} ${middle - half}h${Math.max(1, x(step.to) - x(step.from))}v${2 * half}H${x(step.from)}z`;
      };
      /** @param {boolean} assumed */
      const bars = (assumed) => ({
        d: steps
          .filter((step) => step.assumed === assumed)
          .map(bar)
          .join(""),
      });
      return [svg("path.lane.assumed", bars(true)), svg("path.lane", bars(false))];
    },
  };
}

function hatching() {
  const tile = {
    id: "hatch",
    width: 7,
    height: 7,
    patternUnits: "userSpaceOnUse",
    patternTransform: "rotate(45)",
  };
  return svg("pattern", tile, svg("path.hatch", { d: "M1 0V7" }));
}

/**
 * `show(data)` draws the chart. The pointer or the arrow keys select a value to read.
 * @param {Scope} scope
 */
export function trendChart(scope) {
  /** @type {TrendData | null} */
  let data = null;
  /** The selected time. @type {number | null} */
  let cursor = null;
  /** @type {{x: ToPixels, y: ToPixels, time: (pixels: number) => number} | null} */
  let scale = null;
  const [plot, cursorLine] = [svg("g"), svg("path.needle")];
  const [readout, nothing] = [
    h("div.readout", { role: "status" }),
    h("div.empty", { hidden: true }),
  ];
  /** @type {Attributes} */
  const events = {
    onpointermove: point,
    onpointerdown: point,
    onpointerleave: (event) => event.pointerType === "mouse" && moveCursor(null),
    onblur: () => moveCursor(null),
    onkeydown: press,
  };
  const canvas = svg("svg", { role: "img" }, hatching(), plot, cursorLine);
  const element = h(
    "div.trend",
    { tabindex: 0, role: "group", "aria-label": "Chart", ...events },
    canvas,
    readout,
    nothing,
  );
  /** @param {number} time */
  const indexAt = (time) => data?.steps.findLastIndex((step) => step.from <= time) ?? -1;

  /** @param {PointerEvent} event */
  function point(event) {
    if (scale) moveCursor(scale.time(event.clientX - element.getBoundingClientRect().left));
  }

  /** @param {KeyboardEvent} event */
  function press(event) {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!move || !data?.steps.length) return;
    event.preventDefault();
    moveCursor(
      (cursor === null ? data.steps.at(-1) : data.steps[indexAt(cursor) + move])?.from ?? cursor,
    );
  }

  /** @param {number | null} time */
  function moveCursor(time) {
    if (!data || !scale) return;
    cursor = time === null ? null : Math.max(data.from, Math.min(time, data.to));
    cursorLine.setAttribute(
      "d",
      cursor === null ? "" : `M${scale.x(cursor)} ${scale.y(1)}V${scale.y(0)}`,
    );
    if (cursor === null) return patch(readout);
    const step = data.steps[indexAt(cursor)];
    const text = step?.to >= cursor ? (step.bad ?? withUnit(step.value, data.unit)) : "no value";
    patch(
      readout,
      h("strong", text),
      h("span.dim", step?.assumed && "assumed, ", formatTime(cursor)),
    );
    const left = scale.x(cursor) - readout.offsetWidth / 2;
    readout.style.left = `${Math.max(0, Math.min(left, element.clientWidth - readout.offsetWidth))}px`;
  }

  function draw() {
    if (!data || !element.isConnected) return;
    const { steps, from, to } = data;
    const values = steps.filter((step) => !step.bad);
    const drawing = (values.length && values.every((step) => isNumber(step.value)) ? line : lanes)(
      values,
    );
    const em = parseFloat(getComputedStyle(canvas).fontSize);
    const left = em * (2 + 0.62 * Math.max(2, ...drawing.labels.map(([, text]) => text.length)));
    const [right, top, bottom] = [
      element.clientWidth - 2 * em,
      2 * em,
      element.clientHeight - 2.6 * em,
    ];
    /** @param {number} time */
    const x = (time) =>
      Math.round(10 * (left + ((time - from) / (to - from)) * (right - left))) / 10;
    /** @param {number} level */
    const y = (level) => Math.round(10 * (bottom - level * (bottom - top))) / 10;
    scale = { x, y, time: (at) => from + ((at - left) / (right - left)) * (to - from) };

    /** @param {Step} step */
    const gap = (step) => ({
      x: x(step.from),
      y: top,
      width: Math.max(1, x(step.to) - x(step.from)),
      height: bottom - top,
    });
    plot.replaceChildren(
      svg("path.grid", { d: `M${left} ${bottom}H${right}` }),
      ...drawing.labels.flatMap(([level, text]) => [
        svg("path.grid", { d: `M${left} ${y(level)}H${right}` }),
        svg("text.y", { x: left - 0.7 * em, y: y(level) }, text),
      ]),
      ...timeTicks(from, to, (right - left) / (7 * em)).flatMap(([time, text]) => [
        svg("path.grid", { d: `M${x(time)} ${bottom}v5` }),
        svg("text.x", { x: x(time), y: bottom + 1.6 * em }, text),
      ]),
      ...steps
        .filter((step) => step.bad)
        .map((step) => svg("rect.gap", { ...gap(step), fill: "url(#hatch)" })),
      ...drawing.draw(x, y),
    );
    canvas.setAttribute(
      "aria-label",
      `${formatCount(values.length, "value")} from ${formatTime(from)} to ${formatTime(to)}`,
    );
    setText(nothing, "The store has no values from this time.");
    nothing.hidden = steps.length > 0;
    moveCursor(cursor);
  }

  scope.onResize(element, draw);
  /** @param {TrendData} next */
  function show(next) {
    data = next;
    draw();
  }
  return Object.assign(element, { show });
}
