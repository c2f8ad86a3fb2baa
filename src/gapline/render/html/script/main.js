// Brings the page to life.
import { unpack } from "./data.js";
import { action, all, make } from "./dom.js";
import { rowsOf } from "./events.js";
import { listenToKeys, walkWithArrows } from "./keys.js";
import { keepHistory, leadToTheViewers } from "./links.js";
import { enliven } from "./tables.js";
import { Viewer } from "./viewer.js";

const LONGEST_WHOLE_LINK = 18;

/** @param {Viewer[]} viewers @param {(jump: () => void) => void} navigate */
function addNavigation(viewers, navigate) {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const setDark = (/** @type {boolean | undefined} */ dark) => {
    document.documentElement.classList.toggle("dark", dark);
    for (const viewer of viewers) viewer.redraw();
  };
  prefersDark.addEventListener("change", () => setDark(prefersDark.matches));
  setDark(prefersDark.matches);
  // These are buttons, since in a notebook's frame a link to a heading would lead to the notebook.
  const links = all(".headline:first-child, main > h2").map((target) => {
    const link = make("button", "", target.matches("h2") ? target.textContent : "Summary");
    link.title = link.textContent;
    link.classList.toggle("long", link.title.length > LONGEST_WHOLE_LINK);
    target.tabIndex = -1;
    link.addEventListener("click", () => {
      navigate(() => target.scrollIntoView());
      target.focus({ preventScroll: true });
    });
    return link;
  });
  all("nav")[0].append(
    ...links,
    action("Light or dark", () => setDark(undefined)),
  );
}

/** @param {Data} data @param {string | undefined} kind The kind of step whose versions to show. @returns {View} */
function viewOf({ timeline, leftOut, firstShown, whatIf }, kind) {
  if (!kind)
    return { groups: timeline.groups, whole: [0, timeline.duration_ns], firstShown, leftOut, simulated: false };
  const groups = whatIf[Number(kind)];
  /** @type {Interval} */
  const whole = [0, Math.max(...rowsOf(groups).map(({ events }) => events.end.at(-1) ?? 0))];
  return { groups, whole, firstShown: whole, leftOut: [], simulated: true };
}

async function main() {
  /** @type {Viewer[]} */
  const viewers = [];
  const navigate = keepHistory(viewers);
  addNavigation(viewers, navigate);
  for (const table of all(".table")) enliven(table);
  for (const chart of all(".plot")) walkWithArrows(chart);
  const data = await unpack(all("#data")[0].textContent);
  viewers.push(...all(".viewer").map((root) => new Viewer(root, data, viewOf(data, root.dataset.kind))));
  if (!viewers.length) return;
  leadToTheViewers(viewers, navigate);
  listenToKeys(viewers);
}

main();
