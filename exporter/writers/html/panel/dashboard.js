// All that we ask of TensorBoard's graph: to load, to open scopes, and to move its camera.

import { make } from "panel/dom.js";

/** At this scale, the smallest label is over 9 pixels high. */
const READABLE = 1.55;
const MARGIN = 24;

/** TensorBoard publishes no types for its elements. @typedef {any} Foreign */

export class Dashboard {
  /** @type {string[]} */
  #open = [];

  /** @param {HTMLElement} host @param {string} graphDef @param {string} css */
  static async load(host, graphDef, css) {
    /** @type {Foreign[]} */
    const [loader, graph] = [make("tf-graph-dashboard-loader"), make("tf-graph")];
    host.append(loader, graph);
    const hierarchyParams = {
      ...loader.hierarchyParams,
      seriesNodeMinSize: 0,
      rankDirection: "TB",
    };
    loader.hierarchyParams = hierarchyParams;
    await loader._fetchAndConstructHierarchicalGraph(null, new Blob([graphDef]));
    graph.$.scene.fit = () => {}; // It would, some time after it has drawn.
    graph.$.scene.minimap.update = () => {}; // It is hidden, and slow to draw.
    for (const each of [graph, graph.$.scene]) each.shadowRoot.append(make("style", css));
    graph.setProperties({
      hierarchyParams,
      colorBy: "none",
      edgeWidthFunction: () => 0.9,
      edgeLabelFunction: () => null,
      autoExtractNodes: true,
      basicGraph: loader.outGraph,
      graphHierarchy: loader.outGraphHierarchy,
    });
    return new Dashboard(graph);
  }

  /** @param {Foreign} graph */
  constructor(graph) {
    this.graph = graph;
    this.scene = graph.$.scene;
    this.svg = /** @type {SVGSVGElement & {__zoom: Foreign}} */ (this.scene.$.svg);
    this.root = /** @type {SVGGElement} */ (this.scene.$.root);
    this.svg.addEventListener("contextmenu", (event) => event.stopPropagation(), true);
  }

  /** Hears of clicks in the dashboard's place. @param {string} type @param {(id: string) => void} listener */
  on(type, listener) {
    this.scene.addEventListener(type, (/** @type {CustomEvent} */ event) => {
      event.stopPropagation();
      listener(event.detail?.name ?? "");
    });
  }

  /** What is drawn, with its layout. @param {string} selector @returns {[SVGGElement, Foreign][]} */
  drawn(selector) {
    return [...this.root.querySelectorAll(selector)].map((/** @type {Foreign} */ each) => [
      each,
      each.__data__,
    ]);
  }

  /** The size of the tensor that an edge carries, or else their number. @param {Foreign} layout */
  carried({ metaedge }) {
    /** @type {Map<string, number[] | null>} */
    const shapes = new Map();
    for (const { v, outputTensorKey: port, isControlDependency } of metaedge?.baseEdgeList ?? []) {
      const shape = this.graph.basicGraph.nodes[v]?.outputShapes?.[port];
      if (!isControlDependency) shapes.set(`${v}:${port}`, shape);
    }
    if (shapes.size > 1) return `${shapes.size} tensors`;
    return [...shapes.values()][0]?.map((size) => (size < 0 ? "?" : size)).join("×");
  }

  /** The shape of a node or, for a constant, its dot on a reader. @param {string} id */
  shape(id) {
    const name = `[data-name="${CSS.escape(id)}"]`;
    const shapes = [`.node${name} > .nodeshape`, `.constant${name} > .annotation-node`];
    return this.root.querySelector(shapes.map((each) => `${each} > :first-child`).join());
  }

  /** Opens these scopes, outermost first, and no others. @param {string[]} ids @param {() => void} paint */
  async open(ids, paint) {
    if (ids.join() === this.#open.join() && this.drawn(".ours").length) return paint();
    const layout = this.graph.renderHierarchy;
    for (const id of this.#open) layout.getRenderNodeByName(id).expanded = false;
    this.#open = ids.filter((id) => {
      const scope = layout.getRenderNodeByName(id);
      if (!scope?.node.isGroupNode) return false;
      layout.buildSubhierarchy(id);
      scope.expanded = true;
      // Only a closed scope's shortcuts are laid out, but those of an open one are still placed.
      for (const each of [...scope.inAnnotations.list, ...scope.outAnnotations.list]) {
        each.labelOffset ??= 0;
      }
      return true;
    });
    // An edge out of a scope ends where its continuation lay before. The second pass joins them.
    for (let pass = 0; pass < 2; pass++) {
      this.scene.setNodeExpanded();
      paint();
      /** @type {Foreign[]} */
      const moving = [...this.root.querySelectorAll("*")];
      for (const each of moving.flatMap((element) => Object.values(element.__transition ?? {}))) {
        each.duration = 0;
      }
      while (moving.some((element) => element.__transition))
        await new Promise(requestAnimationFrame);
    }
  }

  /** Brings a shape into view at a size that can be read. @param {Element} shape @param {DOMRect} [before] Where it was. */
  reveal(shape, before) {
    const view = this.svg.getBoundingClientRect();
    const isInView = (/** @type {DOMRect} */ box) =>
      box.left >= view.left &&
      box.right <= view.right &&
      box.top >= view.top + 15 &&
      box.bottom <= view.bottom;
    const { k, x, y } = this.svg.__zoom;
    if (before && k >= READABLE) {
      const now = shape.getBoundingClientRect();
      this.#move(k, x + before.x - now.x + (before.width - now.width) / 2, y + before.y - now.y);
      if (isInView(shape.getBoundingClientRect())) return;
    }
    if (k < READABLE) this.#move(READABLE, x, y);
    const [box, all] = [shape, this.root].map((each) => each.getBoundingClientRect());
    /** Centres the box on one axis, but shows no more empty space than need be. @param {"x" | "y"} axis @param {"width" | "height"} size */
    const shift = (axis, size) => {
      const centring = (/** @type {DOMRect} */ part) =>
        view[axis] + (view[size] - part[size]) / 2 - part[axis];
      if (all[size] <= view[size]) return centring(all);
      if (axis === "y" && box.height > view.height - MARGIN) return view.y + MARGIN - box.y;
      const most = view[axis] + MARGIN - all[axis];
      return Math.min(most, Math.max(centring(box), most - 2 * MARGIN + view[size] - all[size]));
    };
    const now = this.svg.__zoom;
    this.#move(now.k, now.x + shift("x", "width"), now.y + shift("y", "height"));
  }

  fit() {
    const [{ width, height }, all] = [this.svg.getBoundingClientRect(), this.root.getBBox()];
    const k = Math.min((width - MARGIN) / all.width, (height - MARGIN) / all.height, 2);
    this.#move(
      k,
      width / 2 - k * (all.x + all.width / 2),
      height / 2 - k * (all.y + all.height / 2),
    );
  }

  /** @param {number} factor */
  zoom(factor) {
    this.scene._zoom.scaleBy(this.#selection(), factor);
  }

  /** @param {number} k @param {number} x @param {number} y */
  #move(k, x, y) {
    this.scene._zoom.transform(this.#selection(), new this.svg.__zoom.constructor(k, x, y));
  }

  /** The canvas as D3 wants it. D3 itself is out of reach, but one selection makes another. */
  #selection() {
    return Object.values(this.scene._nodeGroupIndex)[0].select(() => this.svg);
  }
}
