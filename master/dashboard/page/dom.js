// Elements from data. A string only ever becomes a text node.

const SVG = "http://www.w3.org/2000/svg";
const present = (children) => children.flat(9).filter((child) => child || child === 0);

/** `tag` may name classes, as in "div.card". Handlers ("onclick") do not survive `update`. */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".").filter(Boolean);
  const drawn = name === "svg" || name === "path";
  const element = drawn ? document.createElementNS(SVG, name) : document.createElement(name);
  if (classes.length) element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value !== undefined && value !== false) set(element, key, value);
  }
  element.append(...present(children));
  return element;
}

function set(element, key, value) {
  if (key === "style")
    element.style.cssText = value; // the policy forbids the attribute
  else element.setAttribute(key, value === true ? "" : value);
}

/** Give an element these children, touching only what differs, so focus and selection stay. */
export function update(element, ...children) {
  const wanted = present(children).map((c) => (c instanceof Node ? c : new Text(c)));
  wanted.forEach((node, index) => {
    const old = element.childNodes[index];
    if (!old) element.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (!old.isEqualNode(node)) mend(old, node);
  });
  while (element.childNodes.length > wanted.length) element.lastChild.remove();
}

function mend(old, node) {
  if (old instanceof Text) {
    old.data = node.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) set(old, name, value);
  }
  update(old, ...node.childNodes);
}
