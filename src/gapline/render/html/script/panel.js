// One group of a viewer: its title, its tracks' labels and its canvas.
import { make } from "./dom.js";
import { ROW_HEIGHT } from "./paint.js";
import { eventAt, firstAbove } from "./search.js";

const FIRST_ROWS = 2;
const MOST_ROWS = 400; // a taller canvas may not draw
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
    this.labels = make("div", "labels");
    this.canvas = make("canvas", "");
    const title = make("summary", "", group.title, make("b", "", group.note));
    this.root = make("details", "group", title, make("div", "tracks", this.labels, this.canvas));
  }

  /** @param {Interval} shown */
  see([from, to]) {
    const before = this.seen.size;
    for (const row of this.group.tracks.flatMap((track) => track.rows)) {
      if (row.start[firstAbove(row.end, from)] <= to) this.seen.add(row);
    }
    if (this.seen.size > before || !before) this.layOut();
  }

  layOut() {
    this.rows = [];
    this.labels.replaceChildren();
    const tracks = this.group.tracks.filter((track) => track.rows.some((row) => this.seen.has(row)));
    for (const track of tracks) {
      if (this.rows.length >= MOST_ROWS) break;
      const rows = track.rows.filter((row) => this.seen.has(row));
      const shown = rows.slice(0, this.unfolded.has(track) ? MOST_ROWS - this.rows.length : FIRST_ROWS);
      const label = make("div", "", make("span", "", track.label), rows.length > FIRST_ROWS && this.fold(track));
      label.style.height = `${shown.length * ROW_HEIGHT}px`;
      label.title = track.label;
      this.labels.append(label);
      this.rows.push(...shown);
    }
    const hidden = tracks.length - this.labels.children.length;
    if (hidden) this.labels.append(make("div", "", `${hidden} more tracks are not drawn`));
    this.canvas.style.height = `${this.rows.length * ROW_HEIGHT}px`;
  }

  /** @param {Track} track */
  fold(track) {
    const button = make("button", "", this.unfolded.has(track) ? "fewer rows" : "more rows");
    button.addEventListener("click", () => {
      if (!this.unfolded.delete(track)) this.unfolded.add(track);
      this.layOut();
    });
    return button;
  }

  /** Makes sure that an event's row is drawn. @param {Spot} spot */
  open({ events }) {
    const track = this.group.tracks.find((each) => each.rows.includes(events));
    if (!track) return;
    this.root.open = true;
    if (track.rows.indexOf(events) >= FIRST_ROWS) this.unfolded.add(track);
    this.seen.add(events);
    this.layOut();
  }

  /** @param {MouseEvent} event @param {Interval} shown @returns {Spot | undefined} */
  spotAt({ offsetX, offsetY }, [from, to]) {
    const [events, pixel] = [this.rows[Math.floor(offsetY / ROW_HEIGHT)], (to - from) / this.canvas.clientWidth];
    const index = events ? eventAt(events, from + offsetX * pixel, REACH_PIXELS * pixel) : -1;
    return index < 0 ? undefined : { group: this.group, events, index };
  }
}
