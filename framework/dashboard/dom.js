// Pages are built from nodes and never from markup, so users' text stays text.

const asList = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of asList(children)) node.append(child);
  return node;
}

export const el = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Makes the node's children like these, changing only what differs. So the keyboard's focus, a
 * selection and a scrolled box all outlast a refresh.
 *
 * A child that stays keeps its old listeners. One that has any needs a `data-key` that tells it
 * from its siblings, as does one whose place can change.
 */
export function draw(node, ...children) {
  const wanted = asList(children).map((child) => (child.nodeType ? child : new Text(child)));
  const spare = Map.groupBy([...node.childNodes].reverse(), kindOf);
  const kept = wanted.map((child) => updated(spare.get(kindOf(child))?.pop(), child));
  for (const child of [...spare.values()].flat()) child.remove();
  arrange(node, kept);
}

/** Makes these very nodes its children, moving as few as it can. */
export function arrange(node, children) {
  const wanted = new Set(children);
  for (const child of [...node.childNodes]) if (!wanted.has(child)) child.remove();
  // Moving a node would take the focus from it, so the others are moved around that one.
  const focused = document.activeElement;
  const fixed = node.contains(focused) && children.find((child) => child.contains(focused));
  let next = node.firstChild;
  for (const child of children) {
    if (child === next || child === fixed) next = child.nextSibling;
    else node.insertBefore(child, next);
  }
}

const kindOf = (node) => `${node.nodeName} ${node.getAttribute?.("data-key") ?? ""}`;

function updated(old, fresh) {
  if (!old) return fresh;
  if (old.isEqualNode(fresh)) return old;
  if (old instanceof Text) {
    old.data = fresh.data;
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue; // The user opens and closes.
    if (value == null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  draw(old, [...fresh.childNodes]);
  return old;
}
