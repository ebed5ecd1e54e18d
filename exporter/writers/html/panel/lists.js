// The table of scopes, and the lists of findings and of results. Only rows in use are built.

import { barred, breakable, chip, make } from "panel/dom.js";

const WINDOW = 200;

/** @param {HTMLElement} host @param {HTMLElement[]} rows @param {HTMLElement | undefined} current */
function fill(host, rows, current) {
  host.replaceChildren(...rows);
  host.removeAttribute("aria-activedescendant");
  if (!current) return;
  Object.assign(current, { id: `${host.id}-current`, ariaSelected: "true" });
  host.setAttribute("aria-activedescendant", current.id);
  const [row, view] = [current, host].map((each) => each.getBoundingClientRect());
  // Not `scrollIntoView`, which would scroll a notebook too.
  if (row.top < view.top + 30 || row.bottom > view.bottom) {
    host.scrollTop += row.top - view.top - view.height / 3;
  }
}

/** A list of any length, of which the stretch around the current entry is shown. */
export class List {
  /** @type {Finding[]} */
  entries = [];
  current = -1;

  /**
   * @param {HTMLElement} host
   * @param {import("panel/model.js").Model} model
   * @param {(at: number) => void} select
   */
  constructor(host, model, select) {
    this.host = host;
    this.model = model;
    this.select = select;
    host.onkeydown = (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (step) this.go(this.current + step);
      return !step;
    };
  }

  /** @param {number} position */
  go(position) {
    if (!this.entries.length) return;
    this.current = (position + this.entries.length) % this.entries.length;
    this.select(this.entries[this.current].item ?? 0);
  }

  render() {
    const start = Math.max(0, this.current - (this.current % WINDOW));
    const rows = this.entries
      .slice(start, start + WINDOW)
      .map(({ item, kind, text, place }, offset) => {
        const mark =
          item === null ? undefined : this.model.page.marks[this.model.items[item].mark ?? ""];
        const label = chip(mark, kind) ?? (kind && make("span.chip", kind));
        const heading = make(
          "p",
          label,
          make("b", ...breakable(place ?? this.model.path(item ?? 0))),
        );
        const row = make("div.entry", heading, make("p.faint", text));
        return Object.assign(row, { role: "option", onclick: () => this.go(start + offset) });
      });
    const current = rows[this.current - start];
    const left = this.entries.length - start - rows.length;
    /** @param {string} text @param {number} position */
    const jump = (text, position) =>
      Object.assign(make("div.entry.link", text), {
        role: "option",
        onclick: () => this.go(position),
      });
    if (start) rows.unshift(jump(`${start} before these`, start - 1));
    if (left) rows.push(jump(`${left} more`, start + WINDOW));
    fill(this.host, rows.length ? rows : [make("p.entry.faint", "Nothing found.")], current);
  }
}

/**
 * Fills the table. Its open scopes are those of the graph.
 * @param {HTMLElement} host
 * @param {import("panel/model.js").Model} model
 * @param {{selected: number, open: Set<number>, colour: string, order: string}} state
 * @param {Record<"select" | "toggle", (at: number) => void> & {sort(by: string): void}} actions
 */
export function renderTable(host, model, { selected, open, colour, order }, actions) {
  const { figures } = model.page;
  const usual = ["parameters", "macs"].filter((key) => key in figures);
  const columns = colour && !usual.includes(colour) ? [...usual.slice(-1), colour] : usual;
  const heads = ["", ...columns].map((key) => {
    const head = make("button", key ? figures[key].title : "Name", key && key === order && " ▾");
    const title = key ? "Sort by this" : "List in the order of the data";
    return Object.assign(head, { title, onclick: () => actions.sort(key) });
  });
  /** @type {Map<number, HTMLElement>} */
  const rows = new Map();
  /** @param {number} scope @param {number} level */
  const addRows = (scope, level) => {
    const children = model.children(scope);
    if (order) children.sort((a, b) => model.amount(b, order) - model.amount(a, order));
    for (const at of children) {
      const item = model.items[at];
      const isWorthARow = item.mark || item.figures.parameters || at === selected;
      if (item.kind === "constant" && !isWorthARow) continue;
      const isScope = item.kind === "scope";
      const arrow = make("span.arrow", isScope && (open.has(at) ? "▾" : "▸"));
      arrow.onclick = (event) => {
        event.stopPropagation();
        actions.toggle(at);
      };
      const type = item.type !== item.name && make("span.faint", ` ${item.type}`);
      const name = make("span", arrow, chip(model.marked.get(at)?.mark), item.name, type);
      name.style.paddingLeft = `${Math.min(level, 10) * 11}px`;
      const cells = columns.map((key) =>
        barred(make("span.figure", item.figures[key]?.[1]), model.share(at, key).part),
      );
      const row = Object.assign(make("div.row", name, ...cells), {
        role: "treeitem",
        title: `${item.name} ${item.type}`,
        ariaLevel: `${level + 1}`,
        ariaExpanded: isScope ? `${open.has(at)}` : null,
        onclick: (/** @type {MouseEvent} */ event) =>
          event.detail === 2 ? actions.toggle(at) : actions.select(at),
      });
      rows.set(at, row);
      if (open.has(at)) addRows(at, level + 1);
    }
  };
  addRows(0, 0);
  fill(host, [make("div.row.heads", ...heads), ...rows.values()], rows.get(selected));
  host.onkeydown = (event) => {
    const listed = [...rows.keys()];
    const step = (by = 1) => actions.select(listed[listed.indexOf(selected) + by] ?? selected);
    const { kind, parent } = model.items[selected];
    const toggle = () => actions.toggle(selected);
    const action = {
      ArrowDown: step,
      ArrowUp: () => step(-1),
      ArrowRight: kind === "scope" && selected && !open.has(selected) ? toggle : step,
      ArrowLeft: open.has(selected) ? toggle : () => actions.select(Math.max(parent, 0)),
      Enter: event.target === host ? toggle : undefined,
    }[event.key];
    action?.();
    return !action;
  };
}
