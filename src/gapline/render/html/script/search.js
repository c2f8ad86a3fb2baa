// Searches the timeline's names, lines, operators and kernels' signatures.
import { action, make } from "./dom.js";
import { firstAbove, isWork, rowsOf, timesOf } from "./events.js";
import { duration, plural } from "./units.js";

/** @import { Viewer } from "./viewer.js" */

const NO_MATCH = new Uint8Array();

export class SearchBox {
  /** @param {Viewer} viewer */
  constructor(viewer) {
    this.viewer = viewer;
    this.input = make("input", "");
    Object.assign(this.input, { type: "search", placeholder: "Kernel, call, range or line", ariaLabel: "Search" });
    this.count = make("span", "note");
    this.count.ariaLive = "polite";
    const steps = [action("Previous", () => this.go(-1)), action("Next", () => this.go(1))];
    this.root = make("div", "search", this.input, ...steps, this.count);
    this.input.addEventListener("input", () => this.search(this.input.value));
    this.input.addEventListener("keydown", ({ key, shiftKey }) => {
      if (key === "Enter") this.go(shiftKey ? -1 : 1);
      if (key === "Escape" || key === "ArrowDown") viewer.root.focus({ preventScroll: true });
    });
  }

  /** Dims every event that does not match. @param {string} query */
  search(query) {
    const { scene } = this.viewer;
    this.input.value = query;
    scene.matches = query.trim() ? matching(scene, query.trim()) : undefined;
    this.count.textContent = scene.matches ? summary(scene) : "";
    this.viewer.redraw();
  }

  /** @param {1 | -1} direction */
  go(direction) {
    const spot = nextMatch(this.viewer.scene, direction);
    if (spot) this.viewer.goTo(spot);
  }
}

/** A text must hold every word. A line must be that very one, as `a.py:1` is not `a.py:12`.
 * @param {Scene} scene @param {string} query */
function matching({ data, view }, query) {
  const { strings } = data.timeline;
  const words = query.toLowerCase().split(/\s+/);
  const isLine = /:\d+$/.test(query) && strings.includes(query);
  const wanted = strings.map((text) => (isLine ? text === query : words.every((w) => text.toLowerCase().includes(w))));
  /** @type {Map<Events, Uint8Array>} */
  const matches = new Map();
  for (const { events } of rowsOf(view.groups)) {
    const flags = new Uint8Array(events.start.length);
    for (const column of [events.name, events.line, events.operator, events.signature]) {
      for (let i = 0; column && i < column.length; i++) if (column[i] >= 0 && wanted[column[i]]) flags[i] = 1;
    }
    if (flags.includes(1)) matches.set(events, flags);
  }
  return matches;
}

/** @param {Scene} scene */
function summary({ data, view, matches }) {
  let [count, onGpu, gpuNs] = [0, 0, 0];
  for (const row of rowsOf(view.groups)) {
    const flags = matches?.get(row.events) ?? NO_MATCH;
    const isStream = isWork(data, { ...row, index: 0 });
    for (let i = flags.indexOf(1); i >= 0; i = flags.indexOf(1, i + 1)) {
      count++;
      if (!isStream) continue;
      onGpu++;
      gpuNs += row.events.end[i] - row.events.start[i];
    }
  }
  const work = onGpu ? `, ${onGpu.toLocaleString("en")} of them on the GPU for ${duration(gpuNs)}` : "";
  return `${plural(count, "event")}${work}${view.leftOut.length ? ", in the parts that the page keeps" : ""}`;
}

/**
 * Matches are in order of time, and then of rows, and go round. The first is the next from the left of the view.
 * @param {Scene} scene @param {1 | -1} direction
 */
function nextMatch({ view, shown, selected: [spot], matches }, direction) {
  const rows = rowsOf(view.groups);
  const here = spot && matches?.get(spot.events)?.[spot.index] ? spot : undefined;
  const hereRow = rows.findIndex(({ events }) => events === here?.events);

  /** @param {number} time @param {Spot} [from] */
  const nearest = (time, from) => {
    const found = rows.flatMap((row, number) => {
      const flags = matches?.get(row.events) ?? NO_MATCH;
      const later = firstAbove(row.events.start, number > hereRow ? time - 0.5 : time);
      const [after, before] = row.events === from?.events ? [from.index + 1, from.index - 1] : [later, later - 1];
      const index = direction > 0 ? flags.indexOf(1, after) : before < 0 ? -1 : flags.lastIndexOf(1, before);
      return index < 0 ? [] : [{ ...row, index }];
    });
    return found.sort((a, b) => timesOf(a)[0] - timesOf(b)[0]).at(direction > 0 ? 0 : -1);
  };
  return nearest(here ? timesOf(here)[0] : shown[0], here) ?? nearest(-direction * Infinity);
}
