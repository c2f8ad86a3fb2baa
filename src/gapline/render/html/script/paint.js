// Draws a group's rows on its canvas.
import { make } from "./dom.js";
import { firstAbove, rowsOf, timesOf } from "./events.js";
import { ticks } from "./units.js";

export const ROW_HEIGHT = 20;
export const TICK_ROOM = 110;
const BAR_HEIGHT = ROW_HEIGHT - 3;
const NARROWEST_APART = 12; // a box this wide gets an edge
const LETTER_WIDTH = 6.1;
const DIMMED = 0.18;

/** @typedef {{colours: string[], ink: string, onBar: string, edge: string, grid: string, faint: string}} Palette */
/** @typedef {{context: CanvasRenderingContext2D, width: number, scene: Scene, palette: Palette}} Sheet */

/** Of the kinds of event that a view has. @param {Data} data @param {View} view */
export function legend(data, view) {
  const present = new Uint8Array(data.kinds.length);
  for (const { events } of rowsOf(view.groups))
    for (let i = 0; i < events.kind.length; i++) present[events.kind[i]] = 1;
  const entries = data.kinds.map(([kind, words], number) => {
    const swatch = make("i", "");
    swatch.style.background = `var(--${kind}, var(--idle))`;
    return present[number] > 0 && words && make("span", "", swatch, words);
  });
  return make("div", "legend", ...entries);
}

/** @param {Data} data @returns {Palette} */
export function readPalette(data) {
  const style = getComputedStyle(document.documentElement);
  const get = (/** @type {string} */ name) => style.getPropertyValue(`--${name}`);
  const colours = data.kinds.map(([kind]) => get(kind) || get("idle"));
  return { colours, ink: get("ink"), onBar: get("on-bar"), edge: get("edge"), grid: get("grid"), faint: get("faint") };
}

/** @param {HTMLCanvasElement} canvas @param {Events[]} rows @param {Scene} scene @param {Palette} palette */
export function paint(canvas, rows, scene, palette) {
  const [context, width, height] = [canvas.getContext("2d"), canvas.clientWidth, rows.length * ROW_HEIGHT];
  if (!context || !width) return;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  const sheet = { context, width, scene, palette };
  context.fillStyle = palette.grid;
  for (const { time } of ticks(scene.shown, width / TICK_ROOM)) {
    context.fillRect(Math.round(xOf(sheet, time)), 0, 1, height);
  }
  for (const { start, end, summary } of scene.view.leftOut) {
    const [left, right] = [xOf(sheet, start), xOf(sheet, end)];
    context.fillStyle = palette.grid;
    context.fillRect(left, 0, right - left, height);
    context.fillStyle = palette.faint;
    const top = height - summary.length * ROW_HEIGHT; // the first rows have the steps
    for (const [row, words] of summary.entries()) paintLabel(sheet, words, left, right, top + row * ROW_HEIGHT);
  }
  for (const [row, events] of rows.entries()) paintRow(sheet, events, row * ROW_HEIGHT + 2);
  paintSelection(sheet, rows);
}

/** Where a time lies, held just outside the canvas. @param {Sheet} sheet @param {number} time */
function xOf({ scene: { shown }, width }, time) {
  return Math.max(-4, Math.min(((time - shown[0]) / (shown[1] - shown[0])) * width, width + 4));
}

/**
 * An event fills the pixels that it covers. Those that share a pixel add up to a bar, as high as their share of it.
 * @param {Sheet} sheet @param {Events} events @param {number} top
 */
function paintRow(sheet, events, top) {
  const { context, width, palette } = sheet;
  const slots = 2 * palette.colours.length; // each kind, plain and dimmed
  const shares = new Float32Array((width + 1) * slots);
  for (const [index, slot] of addUp(sheet, events, shares, slots)) {
    const [left, right] = [events.start[index], events.end[index]].map((time) => xOf(sheet, time));
    const [x, name] = [Math.floor(left) + 1, events.name[index]];
    useSlot(sheet, slot);
    context.fillRect(x, top, Math.floor(right) - x, BAR_HEIGHT);
    if (right - left < NARROWEST_APART) continue;
    context.fillStyle = palette.edge;
    context.fillRect(x, top, 1, BAR_HEIGHT);
    context.fillStyle = palette.onBar;
    paintLabel(sheet, sheet.scene.data.timeline.strings[name] ?? "", left, right, top, name === events.line?.[index]);
  }
  const filled = new Float32Array(width);
  for (let slot = 0; slot < slots; slot++) {
    useSlot(sheet, slot);
    for (let x = 0; x < width; x++) {
      if (!shares[x * slots + slot]) continue;
      const height = Math.max(shares[x * slots + slot] * BAR_HEIGHT, filled[x] ? 0 : 1.5); // the shortest still shows
      filled[x] += height;
      context.fillRect(x, top + Math.max(BAR_HEIGHT - filled[x], 0), 1, height);
    }
  }
  context.globalAlpha = 1;
}

/** @param {Sheet} sheet @param {number} slot */
function useSlot({ context, palette }, slot) {
  context.globalAlpha = slot % 2 ? DIMMED : 1;
  context.fillStyle = palette.colours[slot >> 1];
}

/**
 * Adds each event's share of its first and last pixel, and gives those that have pixels between, with their slots.
 * It may pass a million events a frame.
 * @param {Sheet} sheet @param {Events} events @param {Float32Array} shares @param {number} slots
 */
function addUp({ scene, width }, events, shares, slots) {
  const { start, end, kind } = events;
  const [from, to] = scene.shown;
  const scale = width / (to - from);
  const searching = Boolean(scene.matches);
  const matches = scene.matches?.get(events);
  const wide = [];
  for (let i = firstAbove(end, from), last = firstAbove(start, to); i < last; i++) {
    const left = start[i] > from ? (start[i] - from) * scale : 0;
    const right = end[i] < to ? (end[i] - from) * scale : width;
    const slot = 2 * kind[i] + (searching && !matches?.[i] ? 1 : 0);
    const first = left | 0;
    const final = right | 0;
    shares[first * slots + slot] += (final > first ? first + 1 : right) - left + 1e-9; // an instant shows too
    if (final > first) shares[final * slots + slot] += right - final;
    if (final > first + 1) wide.push([i, slot]);
  }
  return wide;
}

/**
 * Words that do not fit lose their end, but a location its start.
 * @param {Sheet} sheet @param {string} words @param {number} left @param {number} right @param {number} top
 */
function paintLabel({ context }, words, left, right, top, isLocation = false) {
  const room = right - Math.max(left, 0) - 7;
  const letters = Math.floor(room / LETTER_WIDTH);
  if (letters < Math.min(words.length, isLocation ? 4 : 6)) return;
  const cut = isLocation ? `…${words.slice(1 - letters)}` : `${words.slice(0, letters - 1)}…`;
  context.fillText(words.length > letters ? cut : words, Math.max(left, 0) + 4, top + 12.5, room);
}

/** Outlines the selected events, and joins the first to its other side. @param {Sheet} sheet @param {Events[]} rows */
function paintSelection(sheet, rows) {
  const { context, scene, palette } = sheet;
  const boxes = scene.selected
    .filter((spot) => rows.includes(spot.events))
    .map((spot) => {
      const [left, right] = timesOf(spot).map((time) => xOf(sheet, time));
      return { left, right, top: rows.indexOf(spot.events) * ROW_HEIGHT + 2 };
    });
  const [call, work] = boxes.slice(0, 2).sort((a, b) => a.top - b.top);
  context.strokeStyle = palette.ink;
  context.lineWidth = 1.5;
  for (const { left, right, top } of boxes) context.rect(left - 1, top - 0.5, right - left + 2, BAR_HEIGHT + 1);
  if (call && work) {
    const [y, middle] = [call.top + BAR_HEIGHT, (call.top + BAR_HEIGHT + work.top) / 2];
    context.moveTo(call.left, y);
    context.bezierCurveTo(call.left, middle, work.left, middle, work.left, work.top);
  }
  context.stroke();
}
