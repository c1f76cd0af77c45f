import type { ComponentChildren } from "preact";

import type { Note, TimeRange } from "../data/protos";
import { type Query, refreshAll } from "../data/query";
import { useStore } from "../data/store";
import { failures, isGeneral } from "../data/trouble";
import { period } from "./format";
import { Term } from "./hint";
import { prose } from "./prose";
import type { Hue } from "./theme";

interface PanelProps {
  title: string;
  hint?: string;
  tools?: ComponentChildren;
  half?: boolean;
  children: ComponentChildren;
}

export function Panel({ title, hint, tools, half, children }: PanelProps) {
  return (
    <section class={half ? "panel half" : "panel"} aria-label={title}>
      <header>
        <h2>
          <Term hint={hint}>{title}</Term>
        </h2>
        {tools && <div class="tools">{tools}</div>}
      </header>
      {children}
    </section>
  );
}

function hasNotes(data: unknown): data is { notes: Note[] } {
  return data instanceof Object && "notes" in data;
}

export function isOtherRange({ code }: Note): boolean {
  return code === "NOTE_CODE_OTHER_RANGE";
}

/** Goes before figures that are not of the range asked for. */
export function OtherRange({ of: { notes } }: { of: { notes: Note[] } }) {
  const messages = notes.filter(isOtherRange).map((note) => note.message);
  if (messages.length === 0) return null;
  return (
    <p class="notes lead" role="note">
      {prose(messages.join(" "))}
    </p>
  );
}

interface AnswerProps<T> {
  query: Query<T>;
  /** The room to hold while the first answer loads. */
  heightPx?: number;
  /** False leaves it to the caller to say that figures are of another range. */
  lead?: boolean;
  children: (data: T) => ComponentChildren;
}

/** A query's answer, or that it is loading, or why it failed, unless the banner says that. */
export function Answer<T>({ query, heightPx = 120, lead = true, children }: AnswerProps<T>) {
  const { data, failure, loading } = query;
  const all = useStore(failures);
  return (
    <div class={failure ? "answer failed" : "answer"} aria-busy={loading}>
      {failure && !isGeneral(failure, all) && (
        <p class="error" role="alert">
          <span>
            {prose(failure.message)} {failure.hasOldData && "These are the last figures received."}
          </span>
          <button onClick={refreshAll}>Try again</button>
        </p>
      )}
      {lead && hasNotes(data) && <OtherRange of={data} />}
      {data !== undefined && children(data)}
      {data === undefined && loading && (
        <div class="skeleton" role="status" style={{ height: `${heightPx}px` }}>
          Loading…
        </div>
      )}
    </div>
  );
}

export function Empty({ children }: { children: ComponentChildren }) {
  return <p class="empty">{children}</p>;
}

export const NO_TRACES =
  "No traced steps are selected. Widen the range, or include warm-up if the run has only one trace.";

/** What the server dropped or estimated, and the range that it used, which may be wider. */
export function Notes({ of: { notes, range } }: { of: { notes: Note[]; range?: TimeRange } }) {
  const shown = notes.filter((note) => note.code !== "NOTE_CODE_NO_STEPS" && !isOtherRange(note));
  const limited = range?.start_time ?? range?.end_time;
  if (shown.length === 0 && !limited) return null;
  return (
    <ul class="notes" aria-label="Notes">
      {limited && <li>Range used: {period(range?.start_time, range?.end_time)}.</li>}
      {shown.map((note) => (
        <li key={note.message}>{prose(note.message)}</li>
      ))}
    </ul>
  );
}

export interface Stat {
  title: string;
  value: string;
  detail?: string;
  hint?: string;
  tone?: "good" | "bad";
}

/** So that no line ends within “p99 89.1 ms”. */
function unbroken(text: string): string {
  return text.replace(/(?<=\d) (?=[\wµ])/g, "\u00a0");
}

export function Stats({ stats }: { stats: (Stat | false)[] }) {
  if (!stats.some(Boolean)) return null;
  return (
    <dl class="stats">
      {stats
        .filter((stat) => stat !== false)
        .map(({ title, value, detail, hint, tone }) => (
          <div key={title}>
            <dt>
              <Term hint={hint}>{title}</Term>
            </dt>
            <dd class={tone}>{value}</dd>
            {detail && <dd class="detail">{unbroken(detail)}</dd>}
          </div>
        ))}
    </dl>
  );
}

export function Legend({ items }: { items: { name: string; hue: Hue; hint?: string }[] }) {
  return (
    <ul class="legend">
      {items.map(({ name, hue, hint }) => (
        <li key={name}>
          <i class={`swatch ${hue}`} />
          <Term hint={hint}>{name}</Term>
        </li>
      ))}
    </ul>
  );
}
