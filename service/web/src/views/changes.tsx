// Changes of time, as tiles and as columns, for a comparison and for a step.
import type * as pb from "../data/protos";
import type { Route } from "../data/route";
import { type Column, figure, minor, text } from "../ui/columns";
import { count, duration, percent, sideName, signed, UNKNOWN } from "../ui/format";
import { Name } from "../ui/name";
import type { Stat } from "../ui/panel";
import { PARTS } from "./breakdown";
import { groupingOf, rowLink } from "./grouping";

export const VERDICTS: Record<pb.Verdict, [string, Stat["tone"]?]> = {
  VERDICT_INCREASED: ["slower", "bad"],
  VERDICT_DECREASED: ["faster", "good"],
  VERDICT_ADDED: ["added", "bad"],
  VERDICT_REMOVED: ["removed", "good"],
  VERDICT_WITHIN_NOISE: ["noise"],
  VERDICT_UNSPECIFIED: ["unclear"],
  UNRECOGNIZED: [UNKNOWN],
};

export function interval(time?: pb.TimeChange): string {
  if (time?.change_low_us === undefined) return UNKNOWN;
  return `${signed(duration)(time.change_low_us)} to ${signed(duration)(time.change_high_us)}`;
}

/** The parts of the breakdown in which either side has time. */
export function changedParts(breakdown?: pb.BreakdownChange) {
  return PARTS.flatMap(({ name, hint }) => {
    const time = breakdown?.[name];
    const title = name.charAt(0).toUpperCase() + name.slice(1);
    return time && time.base_us + time.new_us > 0 ? { title, hint, time } : [];
  });
}

type Row = pb.OpChange;

export function changeName(route: Route, hint: string): Column<Row> {
  const byScope = groupingOf(route).group_by === "GROUP_BY_NAME_SCOPE";
  return {
    title: "Name",
    hint,
    isName: true,
    value: (row) => row.name,
    cell: (row) => {
      // An op that only the base runs has no page here.
      const gone = !byScope && row.self_time?.verdict === "VERDICT_REMOVED";
      const link = gone || row.kind === "OP_KIND_IDLE" ? undefined : rowLink(route, row);
      return <Name scoped name={row.name} link={link} />;
    },
  };
}

const verdictOf = (row: Row) => VERDICTS[row.self_time?.verdict ?? "UNRECOGNIZED"];

export const CHANGE = {
  verdict: {
    ...text<Row>(
      "Verdict",
      "Of the rows called slower or faster, at most 5% are expected to be so by chance. Unclear means that the traced steps cannot settle it.",
      (row) => verdictOf(row)[0],
      96,
    ),
    cell: (row: Row) => <span class={`badge ${verdictOf(row)[1] ?? ""}`}>{verdictOf(row)[0]}</span>,
  },
  side: minor(text<Row>("Side", "The accelerator, or its host.", (row) => sideName(row.side), 64)),
  base: minor(
    figure<Row>(
      "Base",
      "Self time per step in the base.",
      (row) => row.self_time?.base_us,
      duration,
    ),
  ),
  new: figure<Row>(
    "New",
    "Self time per step in the new steps.",
    (row) => row.self_time?.new_us,
    duration,
  ),
  change: figure<Row>(
    "Change",
    "Less the time in the base.",
    (row) => row.self_time?.change_us,
    signed(duration),
    92,
  ),
  relative: figure<Row>(
    "%",
    "Of the base.",
    (row) => row.self_time?.relative_change,
    signed(percent),
    88,
  ),
  interval: {
    title: "95% interval",
    hint: "Where the true change lies, by Welch's method.",
    widthPx: 184,
    numeric: true,
    cell: (row: Row) => <span class="muted">{interval(row.self_time)}</span>,
  },
  share: figure<Row>(
    "Share",
    "Of the change in traced step time. Ops overlap, so shares need not add up to 100%.",
    (row) => row.share_of_change,
    percent,
    76,
  ),
  baseCalls: minor(
    figure<Row>("Base calls", "In the base.", (row) => row.base_occurrences_per_step, count, 88),
  ),
  calls: minor(figure<Row>("Calls", "In this step.", (row) => row.new_occurrences_per_step, count)),
};
