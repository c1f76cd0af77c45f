// Figures as the command line shows them: three digits and a unit. Unknown ones are a dash.
import type { CollectiveKind, Pass, Side, TensorInfo } from "../data/protos";

export const UNKNOWN = "–";

export type Format = (value?: number) => string;

function threeDigits(value: number): string {
  if (value === 0) return "0";
  const size = Math.abs(value);
  if (size < 0.9995) return String(Number(value.toPrecision(2)));
  return value.toFixed(size < 9.995 ? 2 : size < 99.95 ? 1 : 0);
}

/** Each unit comes with how many of it make the next. */
function scaled(...units: [string, number][]): Format {
  return (value) => {
    if (value === undefined) return UNKNOWN;
    for (const [unit, next] of units) {
      if (Math.abs(value) < next * 0.9995) return `${threeDigits(value)} ${unit}`;
      value /= next;
    }
    return UNKNOWN;
  };
}

export const duration = scaled(["µs", 1000], ["ms", 1000], ["s", 60], ["min", 60], ["h", Infinity]);

/** Of a figure that is counted in 10^9 of `unit`. */
function giga(unit: string): Format {
  const prefixes = ["k", "M", "G", "T", "P"].map((each): [string, number] => [each + unit, 1000]);
  const format = scaled(...prefixes, [`E${unit}`, Infinity]);
  return (value) => format(value === undefined ? undefined : value * 1e6);
}

export const flopRate = giga("FLOP/s");
export const bandwidth = giga("B/s");
const kibibytes = scaled(["KiB", 1024], ["MiB", 1024], ["GiB", 1024], ["TiB", Infinity]);

export const bytes: Format = (value) => {
  if (value === undefined) return UNKNOWN;
  return Math.abs(value) < 1024 ? `${Math.round(value)} B` : kibibytes(value / 1024);
};

const grouped = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
export const count: Format = (value) => (value === undefined ? UNKNOWN : grouped.format(value));

export const decimal: Format = (value) =>
  value === undefined || Math.abs(value) >= 1000 ? count(value) : threeDigits(value);

export const percent: Format = (value) =>
  value === undefined ? UNKNOWN : `${(value * 100).toFixed(1)}%`;

export function signed(format: Format): Format {
  return (value) => {
    if (value === undefined) return UNKNOWN;
    const size = format(Math.abs(value));
    return /[1-9]/.test(size) ? (value > 0 ? "+" : "−") + size : size;
  };
}

/** For an axis, where 20.0 ms reads better as 20 ms. */
export function trimmed(format: Format): Format {
  return (value) => (value === 0 ? "0" : format(value).replace(/(\.\d*?[1-9])0+\b|\.0+\b/, "$1"));
}

export function counted(value: number, noun: string): string {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

export function outOf(part: number, whole: number): string {
  return `${count(part)} of ${count(whole)}`;
}

/** Names the first `most`, and counts the rest. */
export function someOf(names: string[], most: number): string {
  const more = names.length - most;
  return names.slice(0, most).join(", ") + (more > 0 ? ` and ${count(more)} more` : "");
}

const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } as const;
const DAY = { month: "short", day: "numeric" } as const;
const [clockFormat, dayFormat] = [CLOCK, DAY].map((each) => new Intl.DateTimeFormat("en-US", each));
const secondFormat = new Intl.DateTimeFormat("en-US", { ...CLOCK, second: "2-digit" });

export function clock(time: Date | number): string {
  return clockFormat?.format(time) ?? UNKNOWN;
}

export function day(time: Date | number): string {
  return dayFormat?.format(time) ?? UNKNOWN;
}

/** In the browser's time zone. */
export function moment(time?: Date | number): string {
  return time === undefined ? UNKNOWN : `${day(time)}, ${clock(time)}`;
}

/** Gives seconds if an end has them, since a range may be shorter than a minute. */
export function period(from?: Date, to?: Date): string {
  const exact = [from, to].some((end) => end?.getSeconds());
  const at = (end: Date) => (exact ? secondFormat.format(end) : clock(end));
  if (!from) return to ? `Before ${day(to)}, ${at(to)}` : "Whole run";
  if (!to) return `Since ${day(from)}, ${at(from)}`;
  return `${day(from)}, ${at(from)} to ${day(from) === day(to) ? "" : `${day(to)}, `}${at(to)}`;
}

export function ago(time?: Date): string {
  if (!time) return UNKNOWN;
  const minutes = Math.floor((Date.now() - time.getTime()) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 120) return `${minutes} min ago`;
  const hours = Math.floor(minutes / 60);
  return hours < 48 ? `${hours} h ago` : `${Math.floor(hours / 24)} days ago`;
}

/** "OP_KIND_COPY" less "OP_KIND" is "copy". */
function words(value: string, prefix: string): string {
  if (value === `${prefix}_UNSPECIFIED` || !value.startsWith(prefix)) return "";
  return value
    .slice(prefix.length + 1)
    .toLowerCase()
    .replaceAll("_", " ");
}

export function sideName(side: Side): string {
  return words(side, "SIDE");
}

export function passName(pass: Pass): string {
  return words(pass, "PASS");
}

export function collectiveName(kind: CollectiveKind): string {
  return words(kind, "COLLECTIVE_KIND").replaceAll(" ", "_") || "other";
}

export function tensor(info?: TensorInfo): string {
  if (!info) return UNKNOWN;
  const dims = info.unknown_rank ? ["…"] : info.dims.map((size) => (size < 0 ? "?" : size));
  return `${info.dtype === "INVALID" ? "" : info.dtype}[${dims.join(", ")}]`;
}
