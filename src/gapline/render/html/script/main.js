// Brings the page to life, and leads from findings, steps and lines to the timeline.
import { unpack } from "./data.js";
import { action, all, make, reveal } from "./dom.js";
import { having, timesOf } from "./search.js";
import { enliven } from "./tables.js";
import { Viewer } from "./viewer.js";

/**
 * A click goes to the innermost element that has a handler, unless it ends a selection of text.
 * @param {string} selector @param {(data: DOMStringMap) => void} handle
 */
function onClick(selector, handle) {
  for (const target of all(selector)) {
    target.addEventListener("click", (event) => {
      event.stopPropagation();
      if (getSelection()?.isCollapsed !== false || target.matches("button")) handle(target.dataset);
    });
  }
}

/** @param {Viewer} timeline @param {Viewer[]} whatIf */
function leadToTheViewers(timeline, whatIf) {
  const { data, view } = timeline.scene;
  /** @param {Spot | undefined} spot @param {number} line */
  const goTo = (spot, line = -1) => {
    timeline.select(spot, line);
    reveal(timeline.root);
    timeline.root.focus({ preventScroll: true });
  };
  onClick("[data-instance]", ({ instance }) => {
    const shown = data.instances[Number(instance)];
    const [spot] = having(view.groups, "finding", Number(instance), shown[0]);
    timeline.frame([Math.min(shown[0], spot ? timesOf(spot)[0] : Infinity), shown[1]], 0.05);
    goTo(spot);
  });
  onClick("[data-line]", (dataset) => {
    const line = data.strings.indexOf(dataset.line ?? "");
    if (line < 0) return;
    const [from, to] = timeline.scene.shown;
    const [spot = having(view.groups, "line", line).next().value] = having(view.groups, "line", line, from);
    const start = spot ? timesOf(spot)[0] : from;
    if (start < from || start > to) timeline.show(start - (to - from) / 4, to - from);
    goTo(spot, line);
  });
  onClick(".steps button", ({ from, to }) => timeline.frame([Number(from), Number(to)]));
  onClick("[data-what-if]", (dataset) => {
    for (const { root, group } of whatIf.flatMap((viewer) => viewer.panels)) {
      if (root.classList.toggle("chosen", group.finding === Number(dataset.whatIf))) reveal(root, "center");
    }
  });
}

/** @param {Viewer[]} viewers */
function addNavigation(viewers) {
  const redraw = () => viewers.map((viewer) => viewer.redraw());
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const setDark = (/** @type {boolean | undefined} */ dark) => {
    document.documentElement.classList.toggle("dark", dark);
    redraw();
  };
  prefersDark.addEventListener("change", () => setDark(prefersDark.matches));
  setDark(prefersDark.matches);
  const links = all(".headline, main > h2").map((target, index) => {
    const link = make("a", "", index ? target.textContent : "Summary");
    target.id = `part-${index}`;
    link.href = `#${target.id}`;
    return link;
  });
  all("nav")[0].append(
    ...links,
    action("Light or dark", () => setDark(undefined)),
  );
}

async function main() {
  /** @type {Viewer[]} */
  const viewers = [];
  addNavigation(viewers);
  for (const table of all(".table")) enliven(table);
  const data = await unpack(all("#data")[0].textContent);
  for (const root of all(".viewer")) {
    viewers.push(new Viewer(root, data, data.whatIf[Number(root.dataset.loop)] ?? data.timeline));
  }
  if (viewers.length) leadToTheViewers(viewers[0], viewers.slice(1));
}

main();
