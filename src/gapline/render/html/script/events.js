// Finds events by time, by column and by what goes with them.

/** The first position whose value is above a limit. @param {Column} sorted @param {number} limit */
export function firstAbove(sorted, limit) {
  let low = 0;
  for (let high = sorted.length; low < high; ) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] > limit) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** The event at a time, or the nearest within reach, or -1. @param {Events} events @param {number} time */
export function eventAt({ start, end }, time, reach = Number.MAX_VALUE) {
  const next = firstAbove(end, time);
  const before = time - (end[next - 1] ?? -Infinity);
  const after = (start[next] ?? Infinity) - time;
  if (Math.min(before, after) > reach) return -1;
  return after <= before ? next : next - 1;
}

/** @param {Events} events @param {Interval} shown */
export function hasEventIn({ start, end }, [from, to]) {
  return start[firstAbove(end, from)] <= to;
}

/** Every row, from the top. @param {Group[]} groups */
export function rowsOf(groups) {
  return groups.flatMap((group) => group.tracks.flatMap((track) => track.rows.map((events) => ({ group, events }))));
}

/**
 * The events that have a value in a column, row by row, from a time on.
 * @param {Group[]} groups @param {Detail} column @param {number} value @returns {Generator<Spot>}
 */
export function* having(groups, column, value, from = -Infinity) {
  for (const { group, events } of rowsOf(groups)) {
    const values = events[column];
    if (!values) continue;
    let index = values.indexOf(value, firstAbove(events.end, from));
    for (; index >= 0; index = values.indexOf(value, index + 1)) yield { group, events, index };
  }
}

/** @param {Spot} spot @param {keyof Events} column */
export function valueAt({ events, index }, column) {
  return events[column]?.[index] ?? -1;
}

/** @param {Spot} spot @returns {Interval} */
export function timesOf({ events, index }) {
  return [events.start[index], events.end[index]];
}

/** From the first start to the last end. @param {Spot[]} spots @returns {Interval} */
export function spanOf(spots) {
  return spots.map(timesOf).reduce((a, b) => [Math.min(a[0], b[0]), Math.max(a[1], b[1])]);
}

/** @param {Data} data @param {Spot} spot */
export function isWork(data, spot) {
  return ["kernel", "copy"].includes(data.kinds[valueAt(spot, "kind")][0]);
}

/**
 * An event, then its other side (a call's work, work's call, or a step's time on the GPU), and then the rest of that
 * call's work.
 * @param {Data} data @param {Spot} spot
 */
export function withPartners(data, spot) {
  const column = valueAt(spot, "step") >= 0 ? "step" : "call";
  const same = valueAt(spot, column) < 0 ? [] : [...having([spot.group], column, valueAt(spot, column))];
  const others = same.filter((other) => other.events !== spot.events || other.index !== spot.index);
  return [spot, ...others.sort((a, b) => Number(isWork(data, a)) - Number(isWork(data, b)))];
}

/**
 * The event nearest in time in the next row, above or below, that has any in view. With no event, the first row's.
 * @param {Scene} scene @param {1 | -1} direction @returns {Spot | undefined}
 */
export function inNextRow({ view, shown, selected: [spot] }, direction) {
  const rows = rowsOf(view.groups).filter(({ events }) => events === spot?.events || hasEventIn(events, shown));
  const row = rows[spot ? rows.findIndex(({ events }) => events === spot.events) + direction : 0];
  const [start, end] = spot ? timesOf(spot) : shown;
  const middle = (Math.max(start, shown[0]) + Math.min(end, shown[1])) / 2;
  return row && { ...row, index: eventAt(row.events, middle) };
}
