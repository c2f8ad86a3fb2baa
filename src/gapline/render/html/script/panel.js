// One group of a viewer: its title, its tracks' labels and its canvas.
import { make } from "./dom.js";
import { eventAt, hasEventIn } from "./events.js";
import { ROW_HEIGHT } from "./paint.js";

const FIRST_ROWS = 2;
const MOST_ROWS = 100; // of a track: a much taller canvas may not draw
const REACH_PIXELS = 3;

export class Panel {
  /** @param {Group} group */
  constructor(group) {
    this.group = group;
    /** @type {Events[]} Those that are drawn. */
    this.rows = [];
    /** @type {Set<Track>} */
    this.unfolded = new Set();
    /** @type {Set<Events>} A row takes up room once one of its events has been in view. */
    this.seen = new Set();
    /** @type {Set<Events>} Those of selected events, which are drawn however deep they lie. */
    this.opened = new Set();
    this.labels = make("div", "labels");
    this.canvas = make("canvas", "");
    const title = make("summary", "", group.title, make("b", "", group.note));
    this.root = make("details", "group", title, make("div", "tracks", this.labels, this.canvas));
  }

  /** @param {Interval} shown */
  see(shown) {
    const before = this.seen.size;
    for (const row of this.group.tracks.flatMap((track) => track.rows)) if (hasEventIn(row, shown)) this.seen.add(row);
    if (this.seen.size > before || !before) this.layOut();
  }

  layOut() {
    this.rows = [];
    this.labels.replaceChildren();
    for (const track of this.group.tracks) {
      const seen = track.rows.filter((row) => this.seen.has(row));
      const most = this.unfolded.has(track) ? MOST_ROWS : FIRST_ROWS;
      const shown = seen.filter((row, depth) => depth < most || this.opened.has(row));
      if (!shown.length) continue;
      const label = make("div", "", make("span", "", track.label), seen.length > FIRST_ROWS && this.fold(track));
      label.style.height = `${shown.length * ROW_HEIGHT}px`;
      label.title = track.label;
      this.labels.append(label);
      this.rows.push(...shown);
    }
    this.canvas.style.height = `${this.rows.length * ROW_HEIGHT}px`;
  }

  /** @param {Track} track */
  fold(track) {
    const button = make("button", "", this.unfolded.has(track) ? "fewer rows" : "more rows");
    button.addEventListener("click", () => {
      const position = [...this.labels.querySelectorAll("button")].indexOf(button);
      if (!this.unfolded.delete(track)) this.unfolded.add(track);
      this.opened.clear();
      this.layOut();
      this.labels.querySelectorAll("button")[position]?.focus({ preventScroll: true });
    });
    return button;
  }

  /** Makes sure that an event's row is drawn. @param {Spot} spot */
  open({ events }) {
    this.root.open = true;
    if (this.rows.includes(events)) return;
    this.seen.add(events);
    this.opened.add(events);
    this.layOut();
  }

  /** How far down the screen a row begins. @param {Events} events */
  topOf(events) {
    return this.canvas.getBoundingClientRect().top + this.rows.indexOf(events) * ROW_HEIGHT;
  }

  /** @param {MouseEvent} event @param {Interval} shown @returns {Spot | undefined} */
  spotAt({ clientX, clientY }, [from, to]) {
    const { left, top, width } = this.canvas.getBoundingClientRect();
    const events = this.rows[Math.floor((clientY - top) / ROW_HEIGHT)];
    const pixel = (to - from) / width;
    const index = events ? eventAt(events, from + (clientX - left) * pixel, REACH_PIXELS * pixel) : -1;
    return index < 0 ? undefined : { group: this.group, events, index };
  }
}
