// The keyboard. Keys go to the viewer that has the focus, or else to the one that fills most of the screen.
import { inNextRow } from "./events.js";

/** @import { Viewer } from "./viewer.js" */

const PAN = 0.15;
const ZOOM = 1.5;
const FEWEST_PIXELS_IN_SIGHT = 100;

/** @type {[string[], (viewer: Viewer) => void][]} */
const KEYS = [
  [["w", "+", "="], (viewer) => viewer.zoom(1 / ZOOM)],
  [["s", "-"], (viewer) => viewer.zoom(ZOOM)],
  [["a"], (viewer) => viewer.pan(-PAN)],
  [["d"], (viewer) => viewer.pan(PAN)],
  [["0"], (viewer) => viewer.frame(viewer.scene.view.whole)],
  [["arrowleft"], (viewer) => along(viewer, -1)],
  [["arrowright"], (viewer) => along(viewer, 1)],
  [["arrowup"], (viewer) => viewer.goTo(inNextRow(viewer.scene, -1))],
  [["arrowdown"], (viewer) => viewer.goTo(inNextRow(viewer.scene, 1))],
  [["p"], (viewer) => viewer.goTo(viewer.scene.selected[1])],
  [["f"], (viewer) => viewer.frameSelected()],
  [["escape"], (viewer) => viewer.clear()],
];

/** @param {Viewer[]} viewers The recording's is the first. */
export function listenToKeys(viewers) {
  addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    const target = event.target instanceof Element ? event.target : document.body;
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || target.matches("input")) return;
    if (key === "/") {
      event.preventDefault();
      viewers[0].root.scrollIntoView({ block: "nearest" });
      viewers[0].searchBox?.input.select();
      viewers[0].searchBox?.input.focus();
      return;
    }
    const inSight = viewers.filter((each) => pixelsInSight(each) >= FEWEST_PIXELS_IN_SIGHT);
    const focused = inSight.find(({ root }) => root.contains(target));
    const viewer = focused ?? inSight.sort((a, b) => pixelsInSight(b) - pixelsInSight(a))[0];
    const act = KEYS.find(([names]) => names.includes(key))?.[1];
    if (!viewer || !act) return;
    // Arrows still scroll the page, a table or a long stack.
    const scrollsPage = !focused && !viewer.scene.selected.length && ["arrowup", "arrowdown"].includes(key);
    if (scrollsPage || (key.startsWith("arrow") && target.closest(".scrolls, .source, .diff, figure, .event"))) return;
    event.preventDefault();
    act(viewer);
  });
}

/** Selects the row's next event, or with none selected, pans. @param {Viewer} viewer @param {1 | -1} direction */
function along(viewer, direction) {
  const [spot] = viewer.scene.selected;
  if (!spot) viewer.pan(direction * PAN);
  else if (spot.index + direction in spot.events.start) viewer.goTo({ ...spot, index: spot.index + direction });
}

/** @param {Viewer} viewer */
function pixelsInSight({ root }) {
  const { top, bottom } = root.getBoundingClientRect();
  return root.closest("details:not([open])") ? 0 : Math.min(bottom, innerHeight) - Math.max(top, 0);
}

/** Bars are one stop for Tab, and arrows move among them. @param {HTMLElement} chart */
export function walkWithArrows(chart) {
  const bars = [...chart.querySelectorAll("button")];
  bars[0].tabIndex = 0;
  chart.addEventListener("focusin", ({ target }) => {
    for (const bar of bars) bar.tabIndex = bar === target ? 0 : -1;
  });
  chart.addEventListener("keydown", (event) => {
    const at = bars.findIndex((bar) => !bar.tabIndex);
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: bars.length - 1 }[event.key];
    if (next === undefined || event.altKey) return;
    event.preventDefault();
    bars[next]?.focus();
  });
}
