// A name that is too long gives way where it is like its neighbours, and not where it differs.
import { type ComponentChildren, createContext } from "preact";
import { useContext, useMemo } from "preact/hooks";

/** A shared start that is shorter would save no room. */
const LEAST_SHARED = 8;

/** How many characters each name shares with the one most like it, up to the start of a word. */
function sharedLengths(names: string[]): Map<string, number> {
  const sorted = [...new Set(names)].sort();
  const common = (name: string, other = "") => {
    let length = 0;
    while (length < name.length && name[length] === other[length]) length++;
    return length;
  };
  return new Map(
    sorted.map((name, index) => {
      let end = Math.max(common(name, sorted[index - 1]), common(name, sorted[index + 1]));
      if (end === name.length) end--;
      const word = end;
      while (end > 0 && word - end < LEAST_SHARED && /[a-z\d]/i.test(name.charAt(end - 1))) end--;
      return [name, end < LEAST_SHARED ? 0 : end];
    }),
  );
}

const Shared = createContext(new Map<string, number>());

/** Tells the Names within it what they must be told apart from. */
export function Neighbours({ names, children }: { names: string[]; children: ComponentChildren }) {
  const lengths = useMemo(() => sharedLengths(names), [names]);
  return <Shared.Provider value={lengths}>{children}</Shared.Provider>;
}

interface NameProps {
  name: string;
  link?: string;
  /** It is a path, whose outermost scopes give way first. */
  scoped?: boolean;
}

export function Name({ name, link, scoped }: NameProps) {
  const shared = useContext(Shared).get(name) ?? 0;
  const slash = scoped ? name.lastIndexOf("/", name.length - 2) : 0;
  const cut = slash > 0 ? slash : shared;
  const parts = (
    <>
      {cut > 0 && (
        <span class={slash > 0 ? "scope" : "shared"}>
          <bdi dir="ltr">{name.slice(0, cut)}</bdi>
        </span>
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
