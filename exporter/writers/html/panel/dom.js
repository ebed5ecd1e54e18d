// Builds elements. A model's text only ever becomes a text node, so it is never markup.

/**
 * @param {string} spec A tag and its classes, such as `span.faint`.
 * @param {...(Node | string | false | null | undefined)} children
 */
export function make(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const child of children) if (child) element.append(child);
  return element;
}

/** @param {string} text @param {() => void} onclick */
export const link = (text, onclick) => Object.assign(make("button.link", text), { onclick });

/** Lets a line break after each slash of a path. @param {string} text */
export const breakable = (text) =>
  text.split(/(?<=\/)/).flatMap((part, at) => (at ? [make("wbr"), part] : part));

/** TensorBoard's icons, in the head, have ids such as `search` too. @param {string} id */
export const byId = (id) => /** @type {HTMLInputElement} */ (document.body.querySelector(`#${id}`));

/** @template {HTMLElement | SVGElement} T @param {T} element @param {Mark | undefined} mark */
export function tinted(element, mark) {
  element.style.setProperty("--mark-fill", mark?.fill ?? null);
  element.style.setProperty("--mark-line", mark?.line ?? null);
  return element;
}

/** A mark's sign on its colour. @param {Mark | undefined} mark @param {string} [text] */
export const chip = (mark, text = "") =>
  mark && tinted(make("span.chip", `${mark.sign} ${text}`.trim()), mark);

/** Puts a bar behind an element. @param {HTMLElement} element @param {number} share */
export function barred(element, share) {
  element.style.setProperty("--share", `${100 * share}%`);
  return element;
}
