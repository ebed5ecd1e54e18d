// Unpacks the page, and keeps its lists, its graph and its card on the same selection.

import { card } from "panel/card.js";
import { Dashboard } from "panel/dashboard.js";
import { breakable, byId, make } from "panel/dom.js";
import { List, renderTable } from "panel/lists.js";
import { Model } from "panel/model.js";
import { paint } from "panel/paint.js";

const DOUBLE_CLICK_MS = 300;

/** @param {string} id */
async function unpack(id) {
  const { body } = await fetch(`data:application/gzip;base64,${byId(id).textContent}`);
  return new Response(body?.pipeThrough(new DecompressionStream("gzip"))).text();
}

/** @type {Page} */
const page = JSON.parse(await unpack("contents"));
const model = new Model(page);
const state = { selected: page.focus, open: new Set(page.open), colour: page.colour, order: "" };
/** The scopes that were opened only on the way to a selection. The next one closes them. */
let passing = /** @type {number[]} */ ([]);
let tab = page.findings.length ? "findings" : "table";
const findings = new List(byId("findings"), model, select);
const results = new List(byId("results"), model, select);
findings.entries = page.findings;

/** @param {number} at @param {boolean} [isClick] Whether it is in view, and may be clicked again. */
function select(at, isClick = false) {
  const way = [...model.above(at), ...model.above(model.home(at))];
  if (!isClick && way.some((scope) => !state.open.has(scope))) {
    for (const scope of passing) if (!way.includes(scope)) state.open.delete(scope);
    passing = way.filter((scope) => passing.includes(scope) || !state.open.has(scope));
  }
  for (const scope of way) state.open.add(scope);
  state.selected = at;
  if ((page.findings[findings.current]?.item ?? 0) !== at) {
    const found = page.findings.findIndex((each) => each.item === at);
    if (found >= 0) findings.current = found;
  }
  render(isClick ? DOUBLE_CLICK_MS : 0);
}

/** @param {number} at */
function toggle(at) {
  if (at && model.items[at].kind === "scope" && !state.open.delete(at)) state.open.add(at);
  passing = passing.filter((scope) => scope !== at && !model.above(at).includes(scope));
  select(at);
}

/** @param {string} figure */
function sort(figure) {
  state.order = figure;
  state.colour = figure || state.colour;
  render(null);
  byId("table").focus();
}

/** @param {string} name */
function showTab(name) {
  tab = name;
  byId("query").value = "";
  render(null);
}

/** @param {number | null} [delay] How soon to move to the selection, if at all. */
function render(delay = 0) {
  const shown = byId("query").value.trim() ? "results" : tab;
  for (const id of ["findings", "results", "table"]) byId(id).hidden = id !== shown;
  for (const id of ["findings", "table"]) byId(`${id}-tab`).ariaPressed = `${id === shown}`;
  if (shown === "table") renderTable(byId("table"), model, state, { select, toggle, sort });
  else (shown === "results" ? results : findings).render();
  byId("card").replaceChildren(card(model, state, select));
  byId("colour").value = state.colour;
  const turn = ++turns;
  byId("graph").ariaBusy = "true";
  drawing = drawing.then(async () => {
    if (turn === turns) await draw(await loading, turn, delay);
    if (turn === turns) byId("graph").ariaBusy = "false";
  });
}

/** @param {Dashboard} dashboard @param {number} turn @param {number | null} delay */
async function draw(dashboard, turn, delay) {
  const ids = (/** @type {number[]} */ items) => items.map((at) => model.items[at].id);
  const home = model.home(state.selected);
  const way = ids([...model.above(home), home, state.selected]).reverse();
  const before = hasMoved ? dashboard.shape(way[0])?.getBoundingClientRect() : undefined;
  const open = [...state.open].filter((at) => model.above(at).every((up) => state.open.has(up)));
  await dashboard.open(ids(open.sort((a, b) => a - b)), () =>
    byId("legend").replaceChildren(...paint(dashboard, model, state)),
  );
  if (delay) await new Promise((resume) => setTimeout(resume, delay));
  if (hasMoved && (delay === null || !state.selected || (delay && turn !== turns))) return;
  const shape = way.map((id) => dashboard.shape(id)).find(Boolean);
  dashboard.reveal(shape ?? dashboard.drawn("g.node")[0][0], before);
  hasMoved = true;
}

async function load() {
  document.body.append(make("script", await unpack("tensorboard")));
  const dashboard = await Dashboard.load(byId("graph"), page.graphDef, byId("scene").textContent);
  const at = (/** @type {string} */ id) => model.positions.get(id) ?? 0;
  dashboard.on("node-select", (id) => select(at(id), true));
  dashboard.on("annotation-select", (id) => select(at(id)));
  dashboard.on("node-toggle-expand", (id) => toggle(at(id)));
  byId("fit").onclick = () => dashboard.fit();
  byId("in").onclick = () => dashboard.zoom(1.3);
  byId("out").onclick = () => dashboard.zoom(1 / 1.3);
  return dashboard;
}

function describe() {
  document.title = page.title;
  const title = Object.assign(make("button", page.title), { onclick: () => select(0) });
  byId("title").replaceChildren(title);
  const [verdict, ...more] = page.verdict.split("\n");
  if (verdict) byId("verdict").append(make("b", verdict), ...breakable(more.join("\n")));
  byId("verdict").dataset.good = `${page.isGood}`;
  for (const [name, text] of [...page.sides, ...page.facts]) {
    byId("facts").append(make("dt", name), Object.assign(make("dd", text), { title: text }));
  }
  byId("findings-tab").textContent = `${page.findingsTitle} (${page.findings.length})`;
  byId("findings-tab").hidden = byId("stepping").hidden = !page.findings.length;
  const figures = Object.entries(page.figures).map(([key, { title }]) => new Option(title, key));
  byId("colour").append(new Option("Nothing", ""), ...figures);
  if (page.plot) {
    const src = `data:image/svg+xml,${encodeURIComponent(page.plot)}`;
    byId("plot").append(Object.assign(make("img"), { src, alt: page.verdict }));
    byId("plot").hidden = false;
  }
}

function listen() {
  const search = byId("query");
  search.oninput = () => {
    results.current = -1;
    results.entries = model.search(search.value).map((item) => {
      const { type, outputs = [] } = model.items[item];
      return { item, kind: "", text: [type, ...outputs.slice(0, 2)].join("  ") };
    });
    render(null);
  };
  search.onkeydown = ({ key }) => {
    const step = { Enter: 1, ArrowDown: 1, ArrowUp: -1 }[key];
    if (step) results.go(results.current + step);
    return !step;
  };
  byId("colour").onchange = () => {
    state.colour = byId("colour").value;
    render(null);
  };
  byId("findings-tab").onclick = () => showTab("findings");
  byId("table-tab").onclick = () => showTab("table");
  byId("next").onclick = () => findings.go(findings.current + 1);
  byId("previous").onclick = () => findings.go(Math.max(findings.current, 0) - 1);
  document.onkeydown = ({ key, target, ctrlKey, metaKey, altKey }) => {
    if (key === "Escape") {
      showTab(tab);
      byId(tab).focus();
    }
    if (ctrlKey || metaKey || altKey || target === search || target === byId("colour")) return true;
    const button = { n: "next", p: "previous", f: "fit", "+": "in", "=": "in", "-": "out" }[key];
    if (button) byId(button).click();
    if (key === "/") search.select();
    return key !== "/";
  };
}

let [turns, hasMoved, drawing] = [0, false, Promise.resolve()];
describe();
listen();
const loading = load();
loading.catch((error) => byId("graph").replaceChildren(`The graph could not be drawn. ${error}`));
select(page.focus);
