// All that a link must reproduce lives in the URL's fragment, which works under any path prefix.
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

import type { Selector } from "./protos";
import { Store, useStore } from "./store";

/** Which steps are looked at. */
export interface Subject {
  model?: string;
  run?: string;
  worker?: string;
  /** KEY=VALUE. */
  label?: string;
  /** A key of RECENT. Without it, `from` and `to` apply. */
  since?: string;
  from?: string;
  to?: string;
  warmup?: string;
}

export type Setting =
  | "view"
  | "live"
  | "op"
  | "op_worker"
  | "search"
  | "regex"
  | "side"
  | "idle"
  | "group"
  | "depth"
  | "scope"
  | "fold"
  | "sort"
  | "order"
  | "columns"
  | "axis"
  | "zoom"
  | "metric"
  | "peers"
  | "attempt"
  | "states"
  | "device"
  | "base"
  | "base_from"
  | "base_to"
  | "step"
  | "until"
  | "base_step"
  | "workers"
  | "frames"
  | "event";

export type Route = Subject & Partial<Record<Setting, string>>;

export const RECENT = new Map([
  ["15m", { title: "Last 15 minutes", minutes: 15 }],
  ["1h", { title: "Last hour", minutes: 60 }],
  ["6h", { title: "Last 6 hours", minutes: 6 * 60 }],
  ["24h", { title: "Last 24 hours", minutes: 24 * 60 }],
  ["7d", { title: "Last 7 days", minutes: 7 * 24 * 60 }],
]);

function parse(): Route {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

export const route = new Store(parse());
addEventListener("hashchange", () => route.set(parse()));

export function useRoute(): Route {
  return useStore(route);
}

export function href(to: Route): string {
  const given = Object.entries(to).filter((entry): entry is [string, string] => Boolean(entry[1]));
  return `#${new URLSearchParams(given).toString()}`;
}

/** A link to the present page with some settings changed. */
export function changed(settings: Route): string {
  // Not of `route`, which hears of a followed link a moment late, and would undo it.
  return href({ ...parse(), ...settings });
}

/** A link to another view of the same steps. */
export function viewLink(view: string, settings: Route = {}): string {
  return href({ view, ...subjectOf(route.value), live: route.value.live, ...settings });
}

/**
 * `replace` keeps the change out of the browser's history, as typing should be. So is one made in
 * an open op, which Back would otherwise open again.
 */
export function change(settings: Route, how: "push" | "replace" = "push"): void {
  if (how === "push" && !route.value.op) history.pushState(null, "", changed(settings));
  else history.replaceState(history.state, "", changed(settings));
  route.set(parse());
}

export function follow(link?: string): void {
  if (link) location.hash = link;
}

/** A setting that may change with every key. The URL follows once the changes pause. */
export function useSetting(name: Setting): [string, (value: string) => void] {
  const stored = useRoute()[name] ?? "";
  const [value, setValue] = useState(stored);
  // When our own change comes back, more keys may have been pressed, which it must not undo.
  const sent = useRef(stored);
  useLayoutEffect(() => {
    if (stored !== sent.current) setValue(stored);
    sent.current = stored;
  }, [stored]);
  useEffect(() => {
    if (value === stored) return undefined;
    const timer = setTimeout(() => {
      if (parse().view !== route.value.view) return;
      sent.current = value;
      change({ [name]: value }, "replace");
    }, 150);
    return () => clearTimeout(timer);
  }, [name, value, stored]);
  return [value, setValue];
}

export function subjectOf({ model, run, worker, label, since, from, to, warmup }: Route): Subject {
  return { model, run, worker, label, since, from, to, warmup };
}

export function rangeOf(from?: Date, to?: Date): Subject {
  return { since: undefined, from: from?.toISOString(), to: to?.toISOString() };
}

/** A mistyped time leaves that end of the range open, as the range's label then shows. */
export function parseTime(text?: string): Date | undefined {
  const time = new Date(text ?? NaN);
  return Number.isNaN(time.getTime()) ? undefined : time;
}

/** Call it for each request, since a recent range moves with the clock. */
export function selectorOf(subject: Subject): Partial<Selector> {
  const recent = RECENT.get(subject.since ?? "");
  const [key = "", ...value] = subject.label?.split("=") ?? [];
  return {
    model: subject.model,
    run: subject.run,
    workers: subject.worker ? [subject.worker] : undefined,
    labels: key ? { [key]: value.join("=") } : undefined,
    start_time: recent ? new Date(Date.now() - recent.minutes * 60_000) : parseTime(subject.from),
    end_time: recent ? undefined : parseTime(subject.to),
    skip_warmup: subject.warmup === "skip",
  };
}
