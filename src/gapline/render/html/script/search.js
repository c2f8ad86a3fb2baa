// Finds events by time, by call and by column.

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
export function eventAt({ start, end }, time, reach = 0) {
  const next = firstAbove(end, time);
  const [before, after] = [time - (end[next - 1] ?? -Infinity), (start[next] ?? Infinity) - time];
  if (Math.min(before, after) > reach) return -1;
  return after <= before ? next : next - 1;
}

/**
 * The events that have a value in a column, row by row, from a time on.
 * @param {Group[]} groups @param {Detail} column @param {number} value @returns {Generator<Spot>}
 */
export function* having(groups, column, value, from = -Infinity) {
  for (const group of groups) {
    for (const events of group.tracks.flatMap((track) => track.rows)) {
      const values = events[column];
      if (!values) continue;
      let index = values.indexOf(value, firstAbove(events.end, from));
      for (; index >= 0; index = values.indexOf(value, index + 1)) yield { group, events, index };
    }
  }
}

/** An event, then the call that queued it or the work that it queued. @param {Spot} spot */
export function withPartners(spot) {
  const call = spot.events.call?.[spot.index] ?? -1;
  const same = call < 0 ? [] : [...having([spot.group], "call", call)];
  return [spot, ...same.filter((other) => other.events !== spot.events || other.index !== spot.index)];
}

/** @param {Spot} spot @returns {Interval} */
export function timesOf({ events, index }) {
  return [events.start[index], events.end[index]];
}

/** @param {Data} data @param {Spot} spot */
export function isCall(data, { events, index }) {
  return ["call", "blocked"].includes(data.kinds[events.kind[index]][0]);
}
