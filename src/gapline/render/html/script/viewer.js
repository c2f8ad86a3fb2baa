// Groups of tracks on one time axis: the recording, or the versions of a step.
import { describe } from "./describe.js";
import { action, make } from "./dom.js";
import { listenToKeys, listenToPointer } from "./gestures.js";
import { colourOf, paint, readPalette, TICK_ROOM } from "./paint.js";
import { Panel } from "./panel.js";
import { isCall, timesOf, withPartners } from "./search.js";
import { duration, ticks } from "./units.js";

const SHORTEST_NS = 200;
const OPEN_GROUPS = 8;
const HOVERED_FRAMES = 4;
const HELP = "Drag or A D to pan. Scroll or W S to zoom. Click to join a launch to its kernel.";

export class Viewer {
  /** @param {HTMLElement} root @param {Data} data @param {View} view */
  constructor(root, data, view) {
    this.root = root;
    /** @type {Scene} */
    this.scene = { data, view, shown: view.whole, selected: [], line: -1 };
    this.pointer = 0.5; // as a share of the width
    this.isStale = false;
    this.panels = view.groups.map((group) => new Panel(group));
    this.length = make("span", "");
    this.axis = make("div", "ticks");
    this.tooltip = make("div", "tooltip");
    this.selection = make("div", "selection");
    root.tabIndex = 0;
    root.append(
      make("div", "tools", make("span", "note", HELP), ...this.buttons()),
      make("div", "axis", this.length, this.axis),
      ...this.panels.map((panel) => panel.root),
      this.legend(),
      this.selection,
      this.tooltip,
    );
    const sizes = new ResizeObserver(() => this.redraw());
    for (const [index, panel] of this.panels.entries()) {
      panel.root.open = view.simulated || index < OPEN_GROUPS;
      panel.root.addEventListener("toggle", () => this.redraw());
      sizes.observe(panel.canvas);
      listenToPointer(this, panel.canvas, (event) => panel.spotAt(event, this.scene.shown));
    }
    listenToKeys(this);
    this.frame(view.first_shown);
  }

  buttons() {
    const { whole, first_shown: first } = this.scene.view;
    return [
      action("Zoom in", () => this.zoom(0.5)),
      action("Zoom out", () => this.zoom(2)),
      action("Reset", () => {
        for (const panel of this.panels) panel.seen.clear();
        this.frame(first);
      }),
      String(whole) !== String(first) && action("Whole trace", () => this.frame(whole)),
    ];
  }

  legend() {
    const { data, view } = this.scene;
    const present = new Uint8Array(data.kinds.length);
    for (const { kind } of view.groups.flatMap((group) => group.tracks.flatMap((track) => track.rows))) {
      for (let i = 0; i < kind.length; i++) present[kind[i]] = 1;
    }
    const entries = data.kinds.map(([kind, words], number) => {
      const swatch = make("i", "");
      swatch.style.background = colourOf(kind);
      return present[number] > 0 && words && make("span", "", swatch, words);
    });
    return make("div", "legend", ...entries);
  }

  /** @param {number} from @param {number} length */
  show(from, length) {
    const [first, last] = this.scene.view.whole;
    const margin = 0.02 * Math.min(length, last - first);
    const kept = Math.max(Math.min(length, last - first + 2 * margin), SHORTEST_NS);
    const start = Math.max(Math.min(from, last + margin - kept), first - margin);
    this.scene.shown = [start, start + kept];
    for (const panel of this.panels) panel.see(this.scene.shown);
    this.redraw();
  }

  /** Shows an interval, with a margin on each side as a share of it. @param {Interval} interval */
  frame([from, to], margin = 0.02) {
    this.show(from - margin * (to - from), (1 + 2 * margin) * (to - from));
  }

  frameSelected() {
    if (!this.scene.selected.length) return;
    const times = this.scene.selected.flatMap(timesOf).sort((a, b) => a - b);
    this.frame([times[0], times[times.length - 1]], 0.5);
  }

  /** @param {number} factor @param {number} at The share of the width that stays in place. */
  zoom(factor, at = 0.5) {
    const [from, to] = this.scene.shown;
    const length = Math.max((to - from) * factor, SHORTEST_NS);
    this.show(from + at * (to - from - length), length);
  }

  /** @param {number} share */
  pan(share) {
    const [from, to] = this.scene.shown;
    this.show(from + share * (to - from), to - from);
  }

  /** @param {Spot | undefined} spot @param {MouseEvent} event */
  hover(spot, { clientX, clientY }) {
    this.tooltip.replaceChildren(...(spot ? [describe(this.scene, spot, HOVERED_FRAMES)] : []));
    const { offsetWidth: width, offsetHeight: height, style } = this.tooltip;
    style.left = `${Math.max(Math.min(clientX + 14, innerWidth - width - 24), 0)}px`;
    style.top = `${clientY + 18 + height < innerHeight ? clientY + 18 : Math.max(clientY - height - 12, 0)}px`;
  }

  /** @param {Spot | undefined} spot @param {number} line The line to pick out, if any. */
  select(spot, line = -1) {
    const { scene } = this;
    [scene.selected, scene.line] = [spot ? withPartners(spot) : [], line];
    for (const each of scene.selected.slice(0, 2)) for (const panel of this.panels) panel.open(each);
    const partner = scene.selected
      .slice(1)
      .find((other) => spot && isCall(scene.data, other) !== isCall(scene.data, spot));
    const buttons = [action("Zoom to it", () => this.frameSelected()), action("Clear", () => this.select(undefined))];
    const picked = line >= 0 && make("span", "note", "Other lines are dimmed");
    const described = [spot, partner].flatMap((each) => (each ? [describe(scene, each, Infinity)] : []));
    this.selection.replaceChildren(...described, ...(spot ? [make("div", "buttons", ...buttons, picked)] : []));
    this.redraw();
  }

  redraw() {
    if (this.isStale) return;
    this.isStale = true;
    requestAnimationFrame(() => {
      this.isStale = false;
      this.draw();
    });
  }

  draw() {
    const [from, to] = this.scene.shown;
    const palette = readPalette(this.scene.data);
    for (const { root, canvas, rows } of this.panels) if (root.open) paint(canvas, rows, this.scene, palette);
    this.length.textContent = `${duration(to - from)} shown`;
    const labels = ticks(this.scene.shown, this.axis.clientWidth / TICK_ROOM).map(({ time, label }) => {
      const tick = make("span", "", label);
      tick.style.left = `${(100 * (time - from)) / (to - from)}%`;
      return tick;
    });
    this.axis.replaceChildren(...labels);
    this.root.dataset.shown = String(this.scene.shown);
  }
}
