// The card of the selected item: why it is marked, what it costs, its tensors and its settings.

import { barred, chip, link, make, tinted } from "panel/dom.js";

const MOST_ROWS = 12;

/** @param {string} title @param {HTMLElement[]} rows @param {number} [most] */
function section(title, rows, most = rows.length) {
  const more = make("summary", `${rows.length - most} more`);
  const rest = rows.length > most && make("details", more, ...rows.slice(most, 1000));
  return rows.length > 0 && make("div.section", make("h3", title), ...rows.slice(0, most), rest);
}

/**
 * @param {import("panel/model.js").Model} model
 * @param {{selected: number, colour: string}} state
 * @param {(at: number) => void} select
 */
export function card(model, { selected: at, colour }, select) {
  const { items, page } = model;
  const item = items[at];
  const to = (/** @type {number} */ other, text = items[other].name) =>
    Object.assign(
      link(text, () => select(other)),
      { title: model.path(other) },
    );
  /** A neighbour, with its scope if it is in another. @param {number} other */
  const neighbour = (other) => {
    const { parent, name } = items[other];
    return to(other, parent && parent !== item.parent ? `${items[parent].name}/${name}` : name);
  };
  /** @param {string} operand @param {number} producer @param {number} port */
  const input = (operand, producer, port) => {
    const { kind, settings, outputs } = items[producer];
    const type = (kind === "constant" && settings?.value) || outputs?.[port];
    return make("p.tensor", operand && make("b", operand), neighbour(producer), make("code", type));
  };
  /** @param {string | undefined} type @param {number[]} readers */
  const output = (type, readers) => {
    const links = [...new Set(readers)].slice(0, 4).map(neighbour);
    const more = new Set(readers).size > 4 && "…";
    return make("p.tensor", make("code", type), links.length > 0 && "→", ...links, more);
  };

  const reasons = page.findings
    .filter((each) => each.item !== null && each.item >= at && each.item < item.end && at)
    .slice(0, item.kind === "scope" ? 3 : undefined)
    .map(({ item: found, kind, text, place }) => {
      const own = page.marks[items[found ?? 0].mark ?? ""];
      const where = place ?? (found !== at && neighbour(found ?? 0));
      return tinted(make("p.reason", chip(own, kind), where, make("span", text)), own);
    });
  /** @param {HTMLElement} title @param {number} of @param {string} key @param {number} whole */
  const figure = (title, of, key, whole) => {
    const { part, text } = model.share(of, key, whole);
    return barred(
      make("p.figure", title, make("b", items[of].figures[key][1]), make("i", text)),
      part,
    );
  };
  const figures = Object.keys(item.figures).map((key) =>
    figure(make("span", page.figures[key].title), at, key, 0),
  );
  const by = page.figures[colour]?.kind === "sum" ? colour : "macs";
  const parts = model
    .children(at)
    .filter((each) => model.amount(each, by))
    .sort((a, b) => model.amount(b, by) - model.amount(a, by))
    .map((each) => figure(to(each), each, by, at));
  const { entering, leaving } = model.crossing(at);
  const isScope = item.kind === "scope";
  const inputs = isScope
    ? entering.map(({ producer, port }) => input("", producer, port))
    : (item.inputs ?? []).map((each) => input(...each));
  const outputs = isScope
    ? leaving.map(({ producer, port, readers }) => output(items[producer].outputs?.[port], readers))
    : (item.outputs ?? []).map((type, port) =>
        output(type, leaving.find((each) => each.port === port)?.readers ?? []),
      );
  const settings = Object.entries(item.settings ?? {}).map(([key, text]) =>
    make("p.setting", make("span", key), make("code", text)),
  );
  const [line, href] = item.source ?? [];
  const source = href ? Object.assign(make("a", line), { href, target: "_blank" }) : line;
  const notes = page.notes.map((note) => make("p.faint", note));
  return make(
    "div",
    make("p.path", ...model.above(at).flatMap((each) => [to(each), "/"])),
    make("h2", item.name),
    item.type !== item.name && make("p.faint", item.type),
    ...reasons,
    section("Figures, and shares of the model", figures),
    section(`Inside: ${page.figures[by].title}`, parts, 5),
    section("Inputs", inputs, MOST_ROWS),
    section("Outputs", outputs, MOST_ROWS),
    section("Settings", settings),
    section("Source", source ? [make("code", source)] : []),
    at ? notes.length > 0 && make("details.section", make("summary", "Notes"), ...notes) : null,
    !at && section("Notes", notes),
  );
}
