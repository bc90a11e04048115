// Builds elements from data. Text only ever becomes text nodes: no markup is parsed anywhere.

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "g", "path", "line", "circle", "text"]);
// Characters that would hide, or reorder their neighbours. Joiners belong to words and emoji.
const INVISIBLE = /(?![\t\n\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/** An element, as in h("p.muted", { title }, "text", child). Null and false are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS(SVG, tag)
    : document.createElement(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) set(element, name, value);
  }
  element.append(...nodes(rest));
  return element;
}

/** Give an element these children, keeping what is unchanged, and so focus and selection. */
export function fill(element, ...children) {
  const [had, wanted] = [[...element.childNodes], nodes(children)];
  const keyed = new Map(had.filter(keyOf).map((node) => [keyOf(node), node]));
  const plain = had.filter((node) => !keyOf(node));
  const kept = wanted.map((node) => {
    const old = keyOf(node) ? keyed.get(keyOf(node)) : plain.shift();
    keyed.delete(keyOf(node));
    return old?.nodeName === node.nodeName ? update(old, node) : node;
  });
  const stays = new Set(kept);
  for (const node of had) if (!stays.has(node)) node.remove();
  kept.forEach((node, index) => {
    const there = element.childNodes[index] ?? null;
    if (there !== node) element.insertBefore(node, there);
  });
}

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  if ("kept" in fresh.dataset) return old; // it is drawn later, once its size is known
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) set(old, name, value);
  }
  fill(old, ...fresh.childNodes);
  return old;
}

function set(element, name, value) {
  if (name === "style")
    element.style.cssText = value; // the CSP forbids the attribute itself
  else element.setAttribute(name, value);
}

function keyOf(node) {
  return node.dataset?.key ?? node.id;
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(visible(String(child)))));
}

function visible(text) {
  return text.replace(INVISIBLE, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);
}
