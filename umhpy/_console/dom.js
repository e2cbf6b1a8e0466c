// Builds elements. A string only ever becomes a text node or an attribute's value.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function fill(element, classes, parts) {
  if (classes.length) element.classList.add(...classes);
  const attributes = parts[0]?.constructor === Object ? parts.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else setAttribute(element, name, value);
  }
  element.append(...present(parts));
  return element;
}

/** `h("a.quiet", {href}, "text", child)`. The attributes are optional. */
export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, parts);
}

export function svg(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, parts);
}

/** Null and false remove it. */
export function setAttribute(element, name, value) {
  const text = value === true ? "" : String(value);
  if (value == null || value === false) element.removeAttribute(name);
  else if (element.getAttribute(name) !== text) element.setAttribute(name, text);
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Sets the children, but keeps those that look the same, and with them focus and selection. */
export function patch(parent, ...children) {
  const nodes = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  nodes.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
}

/** Makes these the children, and moves only those that are out of place. */
export function arrange(parent, elements) {
  const wanted = new Set(elements);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  elements.forEach((element, index) => {
    const there = parent.children[index] ?? null;
    if (there !== element) parent.insertBefore(element, there);
  });
}

/** Gives a function that shows a child for each key, made once by `make(key)`. */
export function keyed(parent, make) {
  let made = new Map();
  return (keys) => {
    made = new Map(keys.map((key) => [key, made.get(key) ?? make(key)]));
    arrange(parent, [...made.values()]);
    return made;
  };
}
