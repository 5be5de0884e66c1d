// Builds elements and updates them in place. Data only ever becomes text or an attribute's value.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter(Boolean);

export const byId = (id) => document.getElementById(id);

export const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const span = (kind, ...children) => html("span", { class: kind }, children);

/** Give `parent` these children, reusing its nodes so that focus and selected text survive. */
export function show(parent, ...children) {
  const unused = [...parent.childNodes];
  const wanted = present(children).map((child) => {
    const fresh = child instanceof Node ? child : new Text(child);
    const at = unused.findIndex((old) => identity(old) === identity(fresh));
    return at < 0 ? fresh : update(unused.splice(at, 1)[0], fresh);
  });
  // Moving a node drops its focus, so the others move around that one.
  const focused = [...parent.children].find((child) => child.contains(document.activeElement));
  if (unused.includes(focused)) parent.closest("[tabindex]")?.focus({ preventScroll: true });
  for (const old of unused) old.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next || node === focused) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key}`;

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old instanceof Text) return Object.assign(old, { data: fresh.data });
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name); // the reader sets that
  }
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  show(old, ...fresh.childNodes);
  return old;
}

// The marks of a drawing that lead somewhere. Each has a real link or control too, for the keyboard.
addEventListener("click", ({ target }) => {
  const mark = target.closest("[data-href]");
  if (mark) location.hash = mark.dataset.href;
});
