// Builds elements, and updates them in place. A string only ever becomes a text node or an attribute.

const SVG = new Set(["svg", "g", "path", "line", "circle", "rect", "text"]);

/** `h("a.button", {href}, "text")`. A `key` names an item of a list. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name === "key") node.key = value;
    else if (name === "class") classes.push(value);
    else if (name.startsWith("on")) (node.handlers ??= {})[name] = node[name] = value;
    else node.setAttribute(name, value === true ? "" : value);
  }
  if (tag === "textarea") node.value = attributes.value ?? "";
  if (classes.length) node.setAttribute("class", classes.join(" "));
  // What is absent keeps its place as a comment, so that its siblings keep theirs when it appears.
  for (const child of children.flat(Infinity)) node.append(child || child === 0 ? child : new Comment());
  return node;
}

/** Makes the children of `parent` like those of `model`. Nodes that stay keep focus, scroll and selection. */
export function morph(parent, model) {
  const old = [...parent.childNodes];
  const byKey = new Map(old.map((node, index) => [node.key ?? index, node]));
  const nodes = [...model.childNodes].map((fresh, index) => {
    const node = byKey.get(fresh.key ?? index);
    return node?.nodeName === fresh.nodeName ? patch(node, fresh) : fresh;
  });
  const kept = new Set(nodes);
  for (const node of old) if (!kept.has(node)) node.remove();
  let place = parent.firstChild;
  for (const node of nodes) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

function patch(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return node;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    // Whether a <details> is open is the reader's choice.
    if (name === "open" || value === node.getAttribute(name)) continue;
    // Once the reader has chosen, the attribute alone no longer moves a field.
    if (name === "selected" && value !== null) node.selected = true;
    if (name === "checked") node.checked = value !== null;
    if (name === "value" && "selectionStart" in node && node.value !== (value ?? ""))
      node.value = value ?? "";
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  for (const name in { ...node.handlers, ...fresh.handlers }) node[name] = fresh.handlers?.[name] ?? null;
  node.handlers = fresh.handlers;
  morph(node, fresh);
  return node;
}
