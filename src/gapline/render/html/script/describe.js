// What the page says of one event.
import { all, make } from "./dom.js";
import { timesOf, valueAt } from "./events.js";
import { byteSize, duration } from "./units.js";

const HOVERED_FRAMES = 4;

/** `inFull` adds the whole stack, and a kernel's signature. @param {Scene} scene @param {Spot} spot */
export function describe({ data, view }, spot, inFull = false) {
  const text = (/** @type {keyof Events} */ column) => data.timeline.strings[valueAt(spot, column)];
  const [name, line, signature] = [text("name"), text("line"), text("signature")];
  const [kind, kindWords] = data.kinds[valueAt(spot, "kind")];
  const [start, end] = timesOf(spot);
  const isIdle = kind.startsWith("idle");
  const track = spot.group.tracks.find((each) => each.rows.includes(spot.events));
  const facts = [
    !isIdle && (kindWords || track?.label.replace(/^Steps$/, "Steps on the host")),
    !view.simulated && `${duration(end - start)}, from ${(start / 1e9).toFixed(6)} s`,
    valueAt(spot, "bytes") >= 0 && byteSize(valueAt(spot, "bytes")),
    text("operator"),
  ];
  const leftOut = view.leftOut.find(
    (part) => Math.min(part.end, end) - Math.max(part.start, start) > (end - start) / 2,
  );
  return make(
    "div",
    "event",
    make("strong", "", isIdle ? kindWords : name),
    make("div", "note", facts.filter(Boolean).join(" · ")),
    leftOut && ["step", "finding"].includes(kind) && make("p", "why", whyLeftOut(start, end)),
    line && make("div", "quote", make("b", "", line), make("code", "", quoted(line))),
    ...frameLines(data, valueAt(spot, "frame"), inFull ? Infinity : HOVERED_FRAMES),
    inFull && signature !== name && signature && make("div", "frame", signature),
  );
}

/** @param {number} start @param {number} end */
function whyLeftOut(start, end) {
  const part = `--from ${(Math.floor(start / 1e6) / 1e3).toFixed(3)} --to ${(Math.ceil(end / 1e6) / 1e3).toFixed(3)}`;
  return `Its events are not drawn, as the trace has too many for one page. To see them, add ${part} to gapline report.`;
}

/** The page holds no line of code but those that it lists. @param {string} line */
function quoted(line) {
  const listed = all("[data-line]").find((each) => each.dataset.line === line && each.querySelector("code"));
  return listed?.querySelector("code")?.textContent?.trim();
}

/**
 * Innermost first. Of too many, the user's own and the innermost stay.
 * @param {Data} data @param {number} frame @param {number} most
 */
function frameLines({ timeline: { frames } }, frame, most) {
  const stack = [];
  for (let at = frame; at >= 0 && stack.length < frames.parent.length; at = frames.parent[at]) stack.push(at);
  const kept = stack.filter((at, depth) => depth < most || frames.own[at]).slice(0, 2 * most);
  const lines = kept.map((at) => make("div", frames.own[at] ? "frame own" : "frame", frames.text[at]));
  const more = stack.length - kept.length;
  return [...lines, more > 0 && make("div", "frame", `${more} more: click to see them`)];
}
