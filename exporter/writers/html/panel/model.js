// Questions about the page's tree of items, each of which is known by its position.

const SIZE = /^\d+(x\d+)*$/;

/** Spells `[3, 8]` as `3x8`, and `a.b` as `a/b`. @param {string} text */
const plain = (text) =>
  text
    .toLowerCase()
    .replace(/(\d)\s*[,×]\s*(?=\d)/g, "$1x")
    .replace(/[./]+/g, "/")
    .replace(/[[\],]/g, " ");

export class Model {
  /** @type {{path: string, own: string}[] | undefined} */
  #texts;

  /** @param {Page} page */
  constructor(page) {
    this.page = page;
    this.items = page.items;
    this.positions = new Map(this.items.map((item, at) => [item.id, at]));
    /** For each item that is or holds marked nodes, the worst mark and how many have findings. */
    this.marked = /** @type {Map<number, {mark: Mark, count: number}>} */ (new Map());
    const found = new Set(page.findings.map((finding) => finding.item ?? 0));
    for (const at of new Set([...found, ...this.items.keys()])) {
      const mark = page.marks[this.items[at].mark ?? ""];
      if (!mark) continue;
      for (const each of [...this.above(at), at]) {
        const before = this.marked.get(each) ?? { mark, count: 0 };
        this.marked.set(each, { ...before, count: before.count + Number(found.has(at)) });
      }
    }
  }

  /** The scopes around an item, outermost first, without the model. @param {number} at */
  above(at) {
    const scopes = [];
    for (let up = this.items[at].parent; up > 0; up = this.items[up].parent) scopes.unshift(up);
    return scopes;
  }

  /** @param {number} at */
  children(at) {
    const found = [];
    for (let each = at + 1; each < this.items[at].end; each = this.items[each].end)
      found.push(each);
    return found;
  }

  /** @param {number} at */
  path(at) {
    return (at ? [...this.above(at), at] : []).map((each) => this.items[each].name).join("/");
  }

  /** @param {number} at @param {string} figure */
  amount(at, figure) {
    return this.items[at].figures[figure]?.[0] ?? 0;
  }

  /** An item's part of a scope, if the figure adds up. @param {number} at @param {string} figure */
  share(at, figure, scope = 0) {
    const whole = this.page.figures[figure].kind === "sum" && this.amount(scope, figure);
    const part = whole ? this.amount(at, figure) / whole : 0;
    return { part, text: part >= 0.005 ? `${Math.round(100 * part)}%` : part ? "<1%" : "" };
  }

  /** The tensors that enter an item and those that leave it, once each. @param {number} at */
  crossing(at) {
    const isInside = (/** @type {number} */ each) => each >= at && each < this.items[at].end;
    /** @type {Map<string, {producer: number, port: number, readers: number[]}>[]} */
    const [entering, leaving] = [new Map(), new Map()];
    this.items.forEach((item, reader) => {
      for (const [, producer, port] of item.inputs ?? []) {
        if (isInside(reader) === isInside(producer)) continue;
        const [tensors, key] = [isInside(reader) ? entering : leaving, `${producer}:${port}`];
        if (!tensors.has(key)) tensors.set(key, { producer, port, readers: [] });
        tensors.get(key)?.readers.push(reader);
      }
    });
    return { entering: [...entering.values()], leaving: [...leaving.values()] };
  }

  /** The item itself or, as a constant is drawn beside that, its reader. @param {number} at */
  home(at) {
    const inside = this.items.slice(at, this.items[at].end);
    const isDrawn = inside.some(({ kind, mark }) => mark || !["scope", "constant"].includes(kind));
    return isDrawn ? at : (this.crossing(at).leaving[0]?.readers[0] ?? at);
  }

  /** The items that have each word of a query, exact names and types first. @param {string} query */
  search(query) {
    const texts = this.#texts ?? [];
    for (const item of this.items.slice(texts.length)) {
      const alias = item.settings?.["original name"]?.split("/").pop() ?? "";
      const own = plain([item.name, item.type, alias, ...(item.outputs ?? [])].join(" "));
      const path = item.parent < 0 ? "" : plain(`${texts[item.parent].path}/${item.name}`);
      texts.push({ path, own: `${own} ${path.slice(-1 - item.name.length)}` });
    }
    this.#texts = texts;
    const words = plain(query).split(/\s+/).filter(Boolean);
    const tests = words.map((word) => {
      const size = SIZE.test(word) && new RegExp(`(?<![\\da-wyz])${word}(?!\\d)`);
      return (/** @type {string} */ text) => (size ? size.test(text) : text.includes(word));
    });
    /** @type {number[][]} */
    const [exact, others] = [[], []];
    texts.forEach(({ path, own }, at) => {
      if (!at || !tests.every((has) => has(own) || has(path))) return;
      // What is only inside a scope of that name is no result.
      if (!tests.some((has) => has(own) || !has(texts[this.items[at].parent].path))) return;
      const { name, type } = this.items[at];
      (words.includes(plain(name)) || words.includes(plain(type)) ? exact : others).push(at);
    });
    return exact.concat(others);
  }
}
