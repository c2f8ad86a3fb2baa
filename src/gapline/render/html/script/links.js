// Leads from headings, findings, steps and lines to what they are about, so that Back returns.
import { all, reveal } from "./dom.js";
import { eventAt, having, rowsOf, spanOf, timesOf, withPartners } from "./events.js";

/** @import { Viewer } from "./viewer.js" */

const FURTHEST_AHEAD = 2.5; // times a step on the GPU: if its calls and its work span more, the work alone is shown

/**
 * Gives the function that makes a jump.
 * @param {Viewer[]} viewers @returns {(jump: () => void) => void}
 */
export function keepHistory(viewers) {
  const now = () => ({ top: scrollY, places: viewers.map((viewer) => viewer.place) });
  const restore = () => {
    if (history.state?.places?.length !== viewers.length) return;
    for (const [index, viewer] of viewers.entries()) viewer.place = history.state.places[index];
    scrollTo(0, history.state.top);
  };
  addEventListener("popstate", restore);
  return (jump) => {
    history.scrollRestoration = "manual"; // the browser notes a position a moment late, when the jump has been made
    history.replaceState(now(), "");
    history.pushState(null, "");
    jump();
    history.replaceState(now(), "");
  };
}

/** @param {Viewer[]} viewers The recording's is the first. @param {(jump: () => void) => void} navigate */
export function leadToTheViewers([timeline, ...whatIf], navigate) {
  // A line that ran only outside the trace leads nowhere.
  const { strings } = timeline.scene.data.timeline;
  const known = new Set([...strings, ...all("[data-excerpt-line]").map((row) => row.dataset.excerptLine)]);
  for (const line of all("button[data-line]")) line.toggleAttribute("disabled", !known.has(line.dataset.line));
  /** @type {Record<string, (data: DOMStringMap) => void>} */
  const jumps = {
    "[data-finding]": ({ finding }) => showFinding(timeline, Number(finding)),
    "[data-line]": ({ line }) => showLine(timeline, line ?? ""),
    "[data-step]": ({ pid, step }) => showStep(timeline, { pid: Number(pid), shown: JSON.parse(step ?? "") }),
    "[data-what-if]": (data) => showWhatIf(whatIf, Number(data.whatIf)),
  };
  for (const [selector, jump] of Object.entries(jumps)) {
    for (const target of all(selector)) {
      // A click goes to the innermost of these, unless it ends a selection of text.
      target.addEventListener("click", (event) => {
        event.stopPropagation();
        if (getSelection()?.isCollapsed !== false || target.matches("button")) navigate(() => jump(target.dataset));
      });
    }
  }
}

/** @param {Viewer} viewer @param {number} finding */
function showFinding(viewer, finding) {
  const { pid, shown } = viewer.scene.data.findings[finding];
  const [spot] = having(groupsOf(viewer, pid), "finding", finding, shown[0] - 1);
  viewer.clear();
  viewer.frame([Math.min(shown[0], spot ? timesOf(spot)[0] : Infinity), shown[1]], 0.05);
  viewer.goTo(spot);
  viewer.takeFocus();
}

/** A line inside a kernel has no events, but is listed with its notes. @param {Viewer} viewer @param {string} line */
function showLine(viewer, line) {
  const listed = all("[data-excerpt-line]").find((row) => row.dataset.excerptLine === line);
  if (listed && !launches(viewer.scene, line)) {
    listed.tabIndex = -1;
    reveal(listed, "center");
    listed.focus({ preventScroll: true });
    return;
  }
  viewer.clear();
  viewer.searchBox?.search(line);
  viewer.searchBox?.go(1);
  viewer.takeFocus();
}

/** A bar is as high as its step on the GPU, which a host that runs ahead has long left.
 * @param {Viewer} viewer @param {Sight} sight */
function showStep(viewer, { pid, shown }) {
  const [group] = groupsOf(viewer, pid);
  const rows = group?.tracks.filter((track) => ["step", "range"].includes(track.kinds[0])).flatMap(({ rows }) => rows);
  const spots = (rows ?? []).map((events) => ({ group, events, index: eventAt(events, shown[0] + 0.5) }));
  const spot = spots.find((each) => timesOf(each)[0] === shown[0]);
  const [onHost, onGpu] = spot ? withPartners(viewer.scene.data, spot) : [];
  const length = (/** @type {Spot[]} */ some) => spanOf(some)[1] - spanOf(some)[0];
  const isFarAhead = onGpu && length([onHost, onGpu]) > FURTHEST_AHEAD * Math.max(length([onHost]), length([onGpu]));
  viewer.select(undefined);
  viewer.frame(isFarAhead ? timesOf(onGpu) : onGpu ? spanOf([onHost, onGpu]) : shown);
  viewer.goTo(isFarAhead ? onGpu : onHost);
  reveal(viewer.root, "nearest");
}

/** @param {Viewer[]} viewers @param {number} finding */
function showWhatIf(viewers, finding) {
  for (const viewer of viewers) {
    for (const { root, group } of viewer.panels) {
      if (!root.classList.toggle("chosen", group.finding === finding)) continue;
      viewer.frame(viewer.scene.view.whole);
      viewer.takeFocus();
      reveal(root, "nearest");
    }
  }
}

/** @param {Scene} scene @param {string} line */
function launches({ data, view }, line) {
  const number = data.timeline.strings.indexOf(line);
  return number >= 0 && rowsOf(view.groups).some(({ events }) => events.call && events.line?.includes(number));
}

/** @param {Viewer} viewer @param {number} pid */
function groupsOf({ scene }, pid) {
  return scene.view.groups.filter((group) => group.pid === pid);
}
