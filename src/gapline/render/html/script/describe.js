// What the page says of one event.
import { all, make } from "./dom.js";
import { timesOf } from "./search.js";
import { byteSize, duration } from "./units.js";

/** @param {Scene} scene @param {Spot} spot @param {number} mostFrames */
export function describe({ data, view }, spot, mostFrames) {
  const value = (/** @type {keyof Events} */ column) => spot.events[column]?.[spot.index] ?? -1;
  const [name, line, operator] = [value("name"), value("line"), value("operator")].map((each) => data.strings[each]);
  const [kind, kindWords] = data.kinds[value("kind")];
  const [start, end] = timesOf(spot);
  const isIdle = kind.startsWith("idle");
  const facts = [
    !isIdle && kindWords,
    !view.simulated && `${duration(end - start)}, from ${(start / 1e9).toFixed(6)} s`,
    value("bytes") >= 0 && byteSize(value("bytes")),
    operator,
  ];
  return make(
    "div",
    "event",
    make("strong", "", isIdle ? kindWords : name),
    make("div", "note", facts.filter(Boolean).join(" · ")),
    line && make("div", "quote", make("b", "", line), make("code", "", quoted(line))),
    ...frameLines(data, value("frame"), mostFrames),
  );
}

/** The page holds no line of code but those that it lists. @param {string} line */
function quoted(line) {
  const listed = all("[data-line]").find((each) => each.dataset.line === line && each.querySelector("code"));
  return listed?.querySelector("code")?.textContent?.trim();
}

/** Innermost first. Of too many, the user's own and the innermost stay. @param {Data} data @param {number} frame */
function frameLines({ frames }, frame, most = Infinity) {
  const stack = [];
  for (let at = frame; at >= 0 && stack.length < frames.parent.length; at = frames.parent[at]) stack.push(at);
  const kept = stack.filter((at, depth) => depth < most || frames.own[at]).slice(0, 2 * most);
  const lines = kept.map((at) => make("div", frames.own[at] ? "frame own" : "frame", frames.text[at]));
  const more = stack.length - kept.length;
  return [...lines, more > 0 && make("div", "frame", `${more} more: click to see them`)];
}
