// Builds elements. A string only ever becomes a text node or an attribute's value.

/** Flattens the children, and drops the empty ones. @type {(child: Child) => (Node | string)[]} */
function toNodes(child) {
  if (Array.isArray(child)) return child.flatMap(toNodes);
  if (child instanceof Node) return [child];
  return child || child === 0 ? [String(child)] : [];
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {string[]} classes
 * @param {(Attributes | Child)[]} parts
 */
function fill(element, classes, parts) {
  if (classes.length) element.classList.add(...classes);
  const attributes = /** @type {Attributes} */ (
    parts[0]?.constructor === Object ? parts.shift() : {}
  );
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function")
      element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    // As an attribute, this would be a script.
    else if (name.startsWith("on")) throw new TypeError(`${name} must be a function`);
    else setAttribute(element, name, value);
  }
  element.append(...toNodes(/** @type {Child[]} */ (parts)));
  return element;
}

/**
 * Builds an element, as in `h("a.quiet", {href}, "text", child)`. The attributes are optional.
 * @template {string} Selector
 * @param {Selector} selector
 * @param {...(Attributes | Child)} parts
 */
export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return /** @type {ElementOf<Selector>} */ (fill(document.createElement(tag), classes, parts));
}

/** @param {string} selector @param {...(Attributes | Child)} parts */
export function svg(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, parts);
}

/**
 * Sets the attribute. Null, undefined and false remove it.
 * @param {Element} element
 * @param {string} name
 * @param {AttributeValue} value
 */
export function setAttribute(element, name, value) {
  const text = value === true ? "" : String(value);
  if (value == null || value === false) element.removeAttribute(name);
  else if (element.getAttribute(name) !== text) element.setAttribute(name, text);
}

/** @param {Element} element @param {string} text */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Sets the children. It keeps those that look the same, which preserves focus and selection.
 * @param {Element} parent
 * @param {...Child} children
 */
export function patch(parent, ...children) {
  const nodes = toNodes(children).map((child) => (child instanceof Node ? child : new Text(child)));
  nodes.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild?.remove();
}

/**
 * Makes these the children, and moves only those that are out of place.
 * @param {Element} parent
 * @param {Element[]} elements
 */
export function arrange(parent, elements) {
  const wanted = new Set(elements);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  elements.forEach((element, index) => {
    const there = parent.children[index] ?? null;
    if (there !== element) parent.insertBefore(element, there);
  });
}

/**
 * Returns a function that shows one child for each key. `make` creates each child only once.
 * @template Key
 * @template {Element} E
 * @param {Element} parent
 * @param {(key: Key) => E} make
 * @returns {(keys: Key[]) => E[]}
 */
export function keyed(parent, make) {
  /** @type {Map<Key, E>} */
  let made = new Map();
  return (keys) => {
    made = new Map(keys.map((key) => [key, made.get(key) ?? make(key)]));
    const elements = [...made.values()];
    arrange(parent, elements);
    return elements;
  };
}
