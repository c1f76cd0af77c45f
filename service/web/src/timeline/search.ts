import type { Trace, TraceEvent } from "./model";

/** The slash after the scope lets `h/1/` find that layer without `h/10`. */
function textsOf({ name, args: { op, scope, pass } }: TraceEvent): string[] {
  return [name, op ?? "", scope ? `${scope}/` : "", pass ?? ""];
}

function hasInOrder(text: string, pieces: string[]): boolean {
  let from = 0;
  return pieces.every((piece) => {
    const at = text.indexOf(piece, from);
    from = at + piece.length;
    return at >= 0;
  });
}

/** Tests a text for a word, in which `*` stands for anything. Few texts are distinct. */
function wordTest(word: string): (text: string) => boolean {
  const pieces = word.toLowerCase().split("*");
  const known = new Map<string, boolean>();
  return (text) => {
    let found = known.get(text);
    if (found === undefined) known.set(text, (found = hasInOrder(text.toLowerCase(), pieces)));
    return found;
  };
}

/** The events that have every word of `search`, by their start. Undefined without words. */
export function findEvents({ events }: Trace, search: string): TraceEvent[] | undefined {
  const tests = search.match(/\S+/g)?.map(wordTest);
  if (!tests) return undefined;
  return events
    .filter((event) => {
      const texts = textsOf(event);
      return tests.every((test) => texts.some(test));
    })
    .sort((a, b) => a.fromUs - b.fromUs);
}

/** The match after `from`, or before it if `by` is -1. It wraps around. */
export function nextMatch(matches: TraceEvent[], from: TraceEvent | undefined, by: 1 | -1) {
  const index = from ? matches.indexOf(from) : -1;
  if (index >= 0) return matches.at((index + by) % matches.length);
  const later = from ? matches.findIndex((match) => match.fromUs >= from.fromUs) : 0;
  return matches.at(Math.max(0, later) - (by === 1 ? 0 : 1));
}
