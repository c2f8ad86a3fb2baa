// Groups of tracks on one time axis. It is never taller than the screen, and nothing lies over its tracks.
import { describe } from "./describe.js";
import { action, make, reveal } from "./dom.js";
import { rowsOf, spanOf, timesOf, withPartners } from "./events.js";
import { listenToPointer } from "./gestures.js";
import { legend, paint, ROW_HEIGHT, readPalette, TICK_ROOM } from "./paint.js";
import { Panel } from "./panel.js";
import { SearchBox } from "./search.js";
import { duration, ticks } from "./units.js";

const SHORTEST_NS = 200;
const OPEN_GROUPS = 8;
const HELP = [
  "Drag, or A and D, to pan. Scroll, or W and S, to zoom. Click an event to see it here, with its launch or its work.",
  "↓ selects an event, and the arrows move on from it. P goes to its launch or work, F zooms to it, and / searches.",
];

export class Viewer {
  /** @param {HTMLElement} root @param {Data} data @param {View} view */
  constructor(root, data, view) {
    this.root = root;
    /** @type {Scene} */
    this.scene = { data, view, shown: view.whole, selected: [] };
    /** @type {MouseEvent | undefined} Where the pointer rests. */
    this.pointer = undefined;
    this.isStale = false;
    this.panels = view.groups.map((group) => new Panel(group));
    /** @type {SearchBox | undefined} */
    this.searchBox = view.simulated ? undefined : new SearchBox(this);
    this.length = make("span", "");
    this.axis = make("div", "ticks");
    const axis = make("div", "axis", this.length, this.axis);
    this.scroller = make("div", "groups", axis, ...this.panels.map((panel) => panel.root));
    this.tooltip = make("div", "tooltip");
    this.selection = make("div", "selection");
    Object.assign(root, { tabIndex: 0, role: "group", ariaLabel: view.simulated ? "What if" : "Timeline" });
    this.selection.ariaLive = "polite";
    const tools = make("div", "tools", this.searchBox?.root, ...this.buttons());
    root.append(tools, this.scroller, this.selection, legend(data, view), this.tooltip);
    const sizes = new ResizeObserver(() => this.redraw());
    for (const [index, panel] of this.panels.entries()) {
      panel.root.open = view.simulated || index < OPEN_GROUPS;
      panel.root.addEventListener("toggle", () => this.redraw());
      sizes.observe(panel.canvas);
      listenToPointer(this, panel);
    }
    addEventListener("scroll", () => this.pointer && this.hover(this.pointer), { capture: true });
    this.select(undefined);
    this.frame(view.firstShown);
  }

  buttons() {
    const { whole, firstShown } = this.scene.view;
    return [
      action("Zoom in", () => this.zoom(0.5)),
      action("Zoom out", () => this.zoom(2)),
      action("Reset", () => {
        for (const panel of this.panels) panel.seen.clear();
        this.clear();
        this.frame(firstShown);
      }),
      String(whole) !== String(firstShown) && action("Whole trace", () => this.frame(whole)),
    ];
  }

  /** @returns {Place} */
  get place() {
    const { view, shown, selected } = this.scene;
    const row = rowsOf(view.groups).findIndex(({ events }) => events === selected[0]?.events);
    const [query, scrolled] = [this.searchBox?.input.value ?? "", this.scroller.scrollTop];
    return { shown, selected: selected[0] && { row, index: selected[0].index }, query, scrolled };
  }

  set place({ shown, selected, query, scrolled }) {
    const row = selected && rowsOf(this.scene.view.groups)[selected.row];
    this.show(shown[0], shown[1] - shown[0]);
    this.select(row && { ...row, index: selected.index });
    this.searchBox?.search(query);
    this.scroller.scrollTop = scrolled;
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
    this.frame(spanOf(this.scene.selected), 0.5);
    this.scrollTo(this.scene.selected[0]);
  }

  /** @param {number} factor @param {number} at The share of the width that stays in place. */
  zoom(factor, at = this.pivot()) {
    const [from, to] = this.scene.shown;
    const length = Math.max((to - from) * factor, SHORTEST_NS);
    this.show(from + at * (to - from - length), length);
  }

  /** The pointer, or else the selected event, or else the middle. */
  pivot() {
    const { shown, selected } = this.scene;
    if (this.pointer) return this.shareAt(this.pointer);
    const [start, end] = selected.length ? timesOf(selected[0]) : shown;
    const share = ((start + end) / 2 - shown[0]) / (shown[1] - shown[0]);
    return share >= 0 && share <= 1 ? share : 0.5;
  }

  /** @param {MouseEvent} event */
  shareAt({ clientX }) {
    const { left, width } = this.axis.getBoundingClientRect();
    return (clientX - left) / width;
  }

  /** @param {number} share */
  pan(share) {
    const [from, to] = this.scene.shown;
    this.show(from + share * (to - from), to - from);
  }

  /** @param {MouseEvent | undefined} pointer */
  hover(pointer) {
    this.pointer = pointer;
    const under = pointer && document.elementFromPoint(pointer.clientX, pointer.clientY);
    const spot = pointer && this.panels.find(({ canvas }) => canvas === under)?.spotAt(pointer, this.scene.shown);
    this.tooltip.replaceChildren(...(spot ? [describe(this.scene, spot)] : []));
    if (!spot) return;
    const { clientX, clientY } = pointer;
    const { offsetWidth: width, offsetHeight: height, style } = this.tooltip;
    style.left = `${Math.max(Math.min(clientX + 14, innerWidth - width - 24), 0)}px`;
    style.top = `${clientY + 18 + height < innerHeight ? clientY + 18 : Math.max(clientY - height - 12, 0)}px`;
  }

  /** @param {Spot | undefined} spot */
  select(spot) {
    const { scene } = this;
    const hadFocus = this.selection.contains(document.activeElement);
    scene.selected = spot ? withPartners(scene.data, spot) : [];
    const pair = scene.selected.slice(0, 2);
    for (const each of pair) this.panelOf(each).open(each);
    const buttons = [action("Zoom to it", () => this.frameSelected()), action("Clear", () => this.clear())];
    const described = [...pair.map((each) => describe(scene, each, true)), make("div", "buttons", ...buttons)];
    const help = make("div", "note", ...HELP.map((words) => make("p", "", words)));
    this.selection.replaceChildren(...(spot ? described : [help]));
    if (hadFocus) this.root.focus({ preventScroll: true });
    this.redraw();
  }

  clear() {
    this.searchBox?.search("");
    this.select(undefined);
  }

  /** Selects an event and brings it on screen, wherever it is. Every jump ends here. @param {Spot | undefined} spot */
  goTo(spot) {
    if (!spot) return;
    const [start, end] = timesOf(spot);
    const [from, to] = this.scene.shown;
    const inView = Math.min(end, to) - Math.max(start, from);
    if (inView < Math.min(end - start, (to - from) / 2)) this.show(start - (to - from) / 4, to - from);
    this.select(spot);
    this.scrollTo(spot);
  }

  /** @param {Spot} spot */
  scrollTo(spot) {
    reveal(this.root, "nearest");
    const row = this.panelOf(spot).topOf(spot.events);
    const { top, bottom } = this.scroller.getBoundingClientRect();
    const isHidden = row < top + ROW_HEIGHT || row + ROW_HEIGHT > bottom; // the axis takes the first row
    if (isHidden) this.scroller.scrollTop += row - top - (bottom - top) / 3;
  }

  takeFocus() {
    reveal(this.root, "nearest");
    this.root.focus({ preventScroll: true });
  }

  /** @param {Spot} spot */
  panelOf({ group }) {
    return this.panels[this.scene.view.groups.indexOf(group)];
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
    this.hover(this.pointer); // another event may be under it by now
    this.root.dataset.shown = String(this.scene.shown);
  }
}
