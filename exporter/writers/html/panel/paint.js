// Gives the dashboard's boxes our colours, labels and badges, and returns the legend for them.

import { chip, make, tinted } from "panel/dom.js";

/** A figure that adds up is palest from this share of the largest that is in view. */
const FAINTEST = 1e-3;
const HUES = [215, 150, 280, 40, 185, 330, 90];

/** @param {Element} parent @param {string} tag @param {string} kind @param {object} attributes */
function add(parent, tag, kind, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.classList.add("ours", kind);
  parent.appendChild(element).textContent = text;
}

/** @param {string} text @param {number} most */
const cut = (text, most) =>
  text.length > most ? `${text.slice(0, most / 2)}…${text.slice(1 - most / 2)}` : text;

/**
 * The scale is logarithmic and spans the closed boxes, so it follows the reader into a block.
 * @param {import("panel/model.js").Model} model @param {string} key @param {number[]} closed
 * @returns {{fill(at: number): string | null, legend: (HTMLElement | string)[]}}
 */
function scale(model, key, closed) {
  const text = (/** @type {number} */ at) => model.items[at].figures[key]?.[1];
  const { kind } = model.page.figures[key] ?? {};
  if (kind === "word") {
    const words = [...new Set(model.items.map((_, at) => text(at)))].filter(Boolean);
    const fill = (/** @type {number} */ at) =>
      text(at) ? `hsl(${HUES[words.indexOf(text(at)) % HUES.length]} 60% var(--lightness))` : null;
    const examples = new Map(closed.filter(text).map((at) => [text(at), fill(at) ?? ""]));
    const legend = [...examples].map(([word, colour]) =>
      Object.assign(make("span.chip", word), { style: `background: ${colour}; color: inherit` }),
    );
    return { fill, legend };
  }
  const size = (/** @type {number} */ at) => Math.abs(model.amount(at, key));
  const ranked = closed.filter(size).sort((a, b) => size(b) - size(a));
  if (!ranked.length) return { fill: () => null, legend: [] };
  const most = ranked[0];
  const least =
    ranked.findLast((at) => kind !== "sum" || size(at) >= FAINTEST * size(most)) ?? most;
  const span = Math.log(size(most) / size(least));
  const heat = (/** @type {number} */ at) =>
    size(at) < size(least) ? 6 : span ? 18 + (82 * Math.log(size(at) / size(least))) / span : 60;
  return {
    fill: (at) => (size(at) ? `color-mix(in srgb, var(--hot) ${heat(at)}%, var(--box))` : null),
    legend: span ? [text(least), make("span.ramp"), text(most)] : [],
  };
}

/**
 * @param {import("panel/dashboard.js").Dashboard} dashboard
 * @param {import("panel/model.js").Model} model
 * @param {{selected: number, colour: string}} state
 */
export function paint(dashboard, model, { selected, colour }) {
  for (const [ours] of dashboard.drawn(".ours")) ours.remove();
  const boxes = dashboard.drawn("g.node, g.annotation").flatMap(([element, layout]) => {
    const id = element.dataset.name ?? "";
    // An op whose scope holds nothing else but constants is drawn in that scope's place.
    const namesake = element.matches(".op") ? `${id}/(${id.split("/").pop()})` : id;
    const at = model.positions.get(namesake) ?? model.positions.get(id);
    return at ? [{ element, layout, at, isNode: element.matches(".node") }] : [];
  });
  const closed = boxes.filter((box) => box.isNode && !box.layout.expanded).map((box) => box.at);
  const { fill, legend } = scale(model, colour, closed);
  for (const { element, layout, at, isNode } of boxes) {
    const [item, marked] = [model.items[at], model.marked.get(at)];
    const isOpen = isNode && layout.expanded;
    element.style.setProperty("--fill", (!isOpen && fill(at)) || "initial");
    element.dataset.mark = isOpen || !marked ? "" : (item.mark ?? "inside");
    element.toggleAttribute("data-selected", at === selected);
    tinted(element, marked?.mark);
    if (!isNode) continue;
    const isBox = layout.node.isGroupNode;
    const { width, height } = layout.coreBox;
    const x = layout.x - layout.width / 2 + layout.inboxWidth + width / 2;
    const label = /** @type {SVGTextElement} */ (element.querySelector(":scope > .nodelabel"));
    const figure = [item.figures[colour]?.[1], colour && model.share(at, colour).text];
    const detail = figure.filter(Boolean).join(" · ");
    const type = item.type === item.name ? "" : item.type;
    const heading = [item.name, type].filter(Boolean).join(" · ");
    label.textContent = isOpen ? "" : cut(item.name, isBox ? 24 : 18);
    element.toggleAttribute("data-detail", isBox && !isOpen && Boolean(detail || type));
    element.toggleAttribute("data-long", item.name.length > (isBox ? 20 : 14));
    add(element, "title", "tip", {}, [heading, detail].join("\n").trim());
    if (isOpen) {
      const corner = { x: layout.x - layout.width / 2 + 6, y: layout.y - layout.height / 2 + 11 };
      add(element, "text", "heading", corner, cut(heading, 2 * Math.floor(layout.width / 10)));
      continue;
    }
    if (isBox) add(element, "text", "detail", { x, y: layout.y + 7.5 }, cut(detail || type, 26));
    if (!marked) continue;
    const sign = marked.mark.sign + (isBox && marked.count ? ` ${marked.count}` : "");
    const [cx, cy] = [x + width / 2 - 4, layout.y - height / 2 + (isBox ? 0 : 2)];
    const half = 2.5 + 2 * sign.length;
    add(element, "rect", "badge", {
      x: cx - half,
      y: cy - 4.5,
      width: 2 * half,
      height: 9,
      rx: 4.5,
    });
    add(element, "text", "sign", { x: cx, y: cy + 2.4 }, sign);
  }
  for (const [edge, { label }] of dashboard.drawn("g.edge")) {
    const { points } = label;
    const [text, a, b] = [
      dashboard.carried(label),
      points[(points.length - 1) >> 1],
      points[points.length >> 1],
    ];
    if (text && !label.adjoiningMetaedge) {
      add(edge, "text", "shape", { x: (a.x + b.x) / 2 + 4, y: (a.y + b.y) / 2 + 1 }, text);
    }
  }
  const marks = Object.values(model.page.marks).map((mark) => chip(mark, mark.title) ?? "");
  return [...marks, ...legend];
}
