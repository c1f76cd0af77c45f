import { useEffect, useRef, useState } from "preact/hooks";

import { parseTime, rangeOf, RECENT, type Subject } from "../data/route";
import { Icon, IconButton } from "./controls";
import { period } from "./format";

/** As a datetime-local input takes it. */
function localText(time?: Date): string {
  if (!time) return "";
  return new Date(time.getTime() - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
}

interface RangeProps {
  label: string;
  subject: Subject;
  /** Offers ranges that move with the clock. */
  recent?: boolean;
  onChange: (range: Subject) => void;
}

function RangeForm({ subject, recent, onChange }: Omit<RangeProps, "label">) {
  const [from, setFrom] = useState(localText(parseTime(subject.from)));
  const [to, setTo] = useState(localText(parseTime(subject.to)));
  return (
    <form
      class="menu"
      onSubmit={(event) => {
        event.preventDefault();
        onChange(rangeOf(parseTime(from), parseTime(to)));
      }}
    >
      <button type="button" class="plain" onClick={() => onChange(rangeOf())}>
        Whole run
      </button>
      {[...(recent ? RECENT : [])].map(([since, { title }]) => (
        <button
          key={since}
          type="button"
          class="plain"
          onClick={() => onChange({ ...rangeOf(), since })}
        >
          {title}
        </button>
      ))}
      <label>
        From
        <input
          type="datetime-local"
          step={1}
          value={from}
          onInput={(e) => setFrom(e.currentTarget.value)}
        />
      </label>
      <label>
        To
        <input
          type="datetime-local"
          step={1}
          min={from}
          value={to}
          onInput={(event) => setTo(event.currentTarget.value)}
        />
      </label>
      <small>Times are in {new Intl.DateTimeFormat().resolvedOptions().timeZone}.</small>
      <button class="primary">Apply</button>
    </form>
  );
}

export function RangePicker({ label, subject, recent, onChange }: RangeProps) {
  const [open, setOpen] = useState(false);
  const box = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const leave = ({ target }: Event) => {
      if (!box.current?.contains(target as Node)) setOpen(false);
    };
    addEventListener("pointerdown", leave);
    addEventListener("focusin", leave);
    return () => {
      removeEventListener("pointerdown", leave);
      removeEventListener("focusin", leave);
    };
  }, []);
  const close = () => {
    setOpen(false);
    box.current?.querySelector("button")?.focus();
  };
  const choose = (range: Subject) => {
    close();
    onChange(range);
  };
  const title =
    RECENT.get(subject.since ?? "")?.title ??
    period(parseTime(subject.from), parseTime(subject.to));
  const limited = Boolean(subject.since ?? subject.from ?? subject.to);
  return (
    <div
      ref={box}
      class={limited ? "range limited" : "range"}
      onKeyDown={(event) => {
        if (event.key === "Escape") close();
      }}
    >
      <button aria-label={`${label}: ${title}`} aria-expanded={open} onClick={() => setOpen(!open)}>
        <Icon name="clock" /> {title}
      </button>
      {limited && (
        <IconButton
          icon="close"
          label={`Clear the ${label.toLowerCase()}`}
          onClick={() => choose(rangeOf())}
        />
      )}
      {open && <RangeForm subject={subject} recent={recent} onChange={choose} />}
    </div>
  );
}
