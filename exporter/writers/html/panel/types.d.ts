// What `contents.py` hands to the panel.

/** A scope or a node. The first item is the model, and each comes before those inside it. */
interface Item {
  name: string;
  /** Its name in TensorBoard's graph. */
  id: string;
  /** `scope`, or the kind of node. */
  kind: string;
  /** Its class or op. */
  type: string;
  parent: number;
  /** The position after the last item inside it. */
  end: number;
  figures: Record<string, [amount: number, text: string]>;
  mark?: string;
  inputs?: [operand: string, producer: number, port: number][];
  outputs?: string[];
  settings?: Record<string, string>;
  source?: [text: string, link: string | null];
}

/** A figure adds up over a scope, or is a level that does not, or is only a word. */
type Figure = { title: string; kind: "sum" | "level" | "word" };
type Mark = { title: string; sign: string; fill: string; line: string };
type Finding = { item: number | null; kind: string; text: string; place?: string };

interface Page {
  title: string;
  sides: [role: string, name: string][];
  verdict: string;
  isGood: boolean | null;
  facts: [title: string, text: string][];
  notes: string[];
  findingsTitle: string;
  findings: Finding[];
  items: Item[];
  figures: Record<string, Figure>;
  marks: Record<string, Mark>;
  /** The figure that colours the first view, and the scopes that are open in it. */
  colour: string;
  open: number[];
  focus: number;
  plot: string | null;
  graphDef: string;
}
