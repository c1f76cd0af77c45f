// A name that is too long gives way where it is like its neighbours, and not where it differs.
import { type ComponentChildren, createContext } from "preact";
import { useContext, useMemo } from "preact/hooks";

/** A shared start that is shorter would save no room. */
const LEAST_SHARED = 8;

/** Gives how many characters one of `texts` starts with in common with the one most like it. */
function commonStarts(texts: string[]): Map<string, number> {
  const sorted = [...new Set(texts)].sort();
  const common = (text: string, other = "") => {
    let length = 0;
    while (length < text.length && text[length] === other[length]) length++;
    return length;
  };
  return new Map(
    sorted.map((text, index) => [
      text,
      Math.max(common(text, sorted[index - 1]), common(text, sorted[index + 1])),
    ]),
  );
}

/** How many characters a name has in common with some neighbour, at its start and at its end. */
interface Likeness {
  start: number;
  end: number;
}

function likenesses(names: string[]): Map<string, Likeness> {
  const backwards = (name: string) => name.split("").reverse().join("");
  const [starts, ends] = [commonStarts(names), commonStarts(names.map(backwards))];
  return new Map(
    [...starts].map(([name, start]) => [name, { start, end: ends.get(backwards(name)) ?? 0 }]),
  );
}

/** Where the word begins in which a name first differs, or 0 if too little comes before. */
function firstOwnWord(name: string, { start }: Likeness): number {
  const differs = Math.min(start, name.length - 1);
  let cut = differs;
  while (cut > 0 && differs - cut < LEAST_SHARED && /[a-z\d]/i.test(name.charAt(cut - 1))) cut--;
  return cut < LEAST_SHARED ? 0 : cut;
}

const Likenesses = createContext(new Map<string, Likeness>());

/** Tells the Names within it what they must be told apart from. */
export function Neighbours({ names, children }: { names: string[]; children: ComponentChildren }) {
  const value = useMemo(() => likenesses(names), [names]);
  return <Likenesses.Provider value={value}>{children}</Likenesses.Provider>;
}

function CutAtStart({ text }: { text: string }) {
  return (
    <span class="cut-at-start">
      <bdi dir="ltr">{text}</bdi>
    </span>
  );
}

/** It keeps the level that holds `differs`, such as a layer's number, and then the innermost. */
function Scope({ path, differs }: { path: string; differs: number }) {
  const end = path.indexOf("/", differs + 1);
  const start = path.lastIndexOf("/", differs) + 1;
  return (
    <span class="scope">
      <CutAtStart text={end < 0 ? path : path.slice(0, start)} />
      {end >= 0 && (
        <span class="kept">
          <span class="kept">{path.slice(start, end)}</span>
          <CutAtStart text={path.slice(end)} />
        </span>
      )}
    </span>
  );
}

interface NameProps {
  name: string;
  link?: string;
  /** It is a path, whose scopes give way first. */
  scoped?: boolean;
}

export function Name({ name, link, scoped }: NameProps) {
  const likeness = useContext(Likenesses).get(name) ?? { start: 0, end: 0 };
  const slash = scoped ? name.lastIndexOf("/", name.length - 2) : 0;
  const cut = slash > 0 ? slash : firstOwnWord(name, likeness);
  const parts = (
    <>
      {slash > 0 ? (
        <Scope path={name.slice(0, cut)} differs={name.length - likeness.end - 1} />
      ) : (
        cut > 0 && <span>{name.slice(0, cut)}</span>
      )}
      <span>{name.slice(cut)}</span>
    </>
  );
  return link ? (
    <a class="name" href={link} title={name} aria-label={name} tabIndex={-1}>
      {parts}
    </a>
  ) : (
    <span class="name" title={name}>
      {parts}
    </span>
  );
}
