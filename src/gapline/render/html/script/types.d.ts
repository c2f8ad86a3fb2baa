// The records of report/timeline/model.py and report/explorer/model.py, once their columns are unpacked.

type Interval = [number, number];
type Column = Float64Array | Int32Array;
type Detail = "line" | "operator" | "signature" | "frame" | "bytes" | "finding" | "call" | "step";
type Events = Record<"start" | "end" | "kind" | "name", Column> & Partial<Record<Detail, Column>>;

interface Track {
  label: string;
  kinds: string[];
  rows: Events[];
}

interface Group {
  title: string;
  tracks: Track[];
  pid: number;
  note: string;
  finding: number;
}

interface Sight {
  pid: number;
  shown: Interval;
}

interface LeftOut {
  start: number;
  end: number;
  summary: string[];
}

interface Data {
  kinds: [string, string][];
  timeline: {
    groups: Group[];
    duration_ns: number;
    strings: string[];
    frames: { parent: number[]; text: string[]; own: boolean[] };
  };
  leftOut: LeftOut[];
  firstShown: Interval;
  findings: Sight[];
  whatIf: Group[][];
}

/** Groups on one time axis: the recording, or the versions of a step. */
interface View {
  groups: Group[];
  whole: Interval;
  firstShown: Interval;
  leftOut: LeftOut[];
  simulated: boolean;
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
  /** The event that was chosen, and then the call, the work or the step that goes with it. */
  selected: Spot[];
  /** During a search, a flag for each event that matches. A row with none is absent. */
  matches?: Map<Events, Uint8Array>;
}

/** What Back returns a viewer to. */
interface Place {
  shown: Interval;
  selected?: { row: number; index: number };
  query: string;
  scrolled: number;
}
