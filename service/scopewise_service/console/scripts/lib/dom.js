// Builds elements. Strings become text nodes, so nothing from a server or a user is ever markup.

export const h = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replaces an element's children. Lists are flattened, and `false`, `null` and "" left out. */
export function show(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child || child === 0) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") {
      for (const [property, part] of Object.entries(value))
        element.style.setProperty(property, part);
    } else if (typeof value === "boolean" && !name.startsWith("aria-")) {
      element.toggleAttribute(name, value);
    } else if (value != null) element.setAttribute(name, value);
  }
}

/** Calls `move` with the pointer's place in `area`, as shares, for as long as `grip` is held. */
export function onDrag(grip, area, move) {
  const report = (event) => {
    const { left, top, width, height } = area.getBoundingClientRect();
    move((event.clientX - left) / width, (event.clientY - top) / height);
  };
  grip.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    grip.setPointerCapture(event.pointerId);
    if (grip === area) report(event);
  });
  grip.addEventListener("pointermove", (event) => {
    if (grip.hasPointerCapture(event.pointerId)) report(event);
  });
}

/** Runs the action that `actions` names for a key, in place of what the browser would do. */
export function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(actions, event.key) || event.altKey || event.ctrlKey || event.metaKey)
      return;
    event.preventDefault();
    actions[event.key](event.shiftKey ? 10 : 1);
  });
}

function fill(element, attributes, children) {
  setAttributes(element, attributes);
  return show(element, children);
}
