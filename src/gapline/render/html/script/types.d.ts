// The records of report/explorer/model.py, once their columns are unpacked.

type Interval = [number, number];
type Column = Float64Array | Int32Array;
type Detail = "line" | "operator" | "frame" | "bytes" | "finding" | "call";
type Events = Record<"start" | "end" | "kind" | "name", Column> & Partial<Record<Detail, Column>>;

interface Track {
  label: string;
  rows: Events[];
}

interface Group {
  title: string;
  note: string;
  finding: number | null;
  tracks: Track[];
}

interface View {
  groups: Group[];
  whole: Interval;
  first_shown: Interval;
  left_out: [number, number, string][];
  simulated: boolean;
}

interface Data {
  kinds: [string, string][];
  timeline: View;
  instances: Interval[];
  whatIf: (View | null)[];
  strings: string[];
  frames: { parent: number[]; text: string[]; own: boolean[] };
}

/** One event. */
interface Spot {
  group: Group;
  events: Events;
  index: number;
}

/** What a viewer shows at the moment. */
interface Scene {
  data: Data;
  view: View;
  shown: Interval;
  /** The event that was clicked, and then the call or the work that goes with it. */
  selected: Spot[];
  /** If not -1, events on other lines are dimmed. */
  line: number;
}
