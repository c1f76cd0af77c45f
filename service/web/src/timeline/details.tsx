import type { ComponentChildren } from "preact";

import { opLink } from "../data/open_op";
import { viewLink } from "../data/route";
import { count, duration } from "../ui/format";
import { isWithin, lengthUs, type Trace, type TraceEvent } from "./model";

const MOST_LAUNCHED = 4;

/** The op's page or, for a module, which is no op, the table of the ops in it. */
export function eventLink({ name, category, args }: TraceEvent): string | undefined {
  if (category !== "module") return opLink(args.op ?? name);
  return args.scope && viewLink("ops", { scope: args.scope });
}

interface DetailsProps {
  trace: Trace;
  event: TraceEvent;
  onSelect: (event: TraceEvent) => void;
}

export function Details({ trace, event, onSelect }: DetailsProps) {
  const { scope, pass, source, input_shapes: shapes } = event.args;
  const { lane } = event.row;
  const link = eventLink(event);
  const launcher = trace.launches.find(({ device }) => device === event)?.host;
  const launched = trace.launches
    .filter(({ host }) => isWithin(host, event))
    .map(({ device }) => device);
  const other = (to: TraceEvent) => (
    <button key={to.id} class="chip" title={to.name} onClick={() => onSelect(to)}>
      {to.name}
    </button>
  );
  const facts: [string, ComponentChildren][] = [
    ["Duration", duration(lengthUs(event))],
    ["Start", duration(event.fromUs)],
    ["Lane", `${lane.process}, ${lane.name}`],
    ["Kind", event.category],
    ["Pass", pass],
    ["Scope", scope && <a href={viewLink("ops", { scope })}>{scope}</a>],
    ["Source", source],
    ["Input shapes", shapes],
    ["Inside", event.parent && other(event.parent)],
    ["Launched by", launcher && other(launcher)],
    [
      "Launched",
      launched.length > 0 && (
        <>
          {launched.slice(0, MOST_LAUNCHED).map(other)}
          {launched.length > MOST_LAUNCHED && `and ${count(launched.length - MOST_LAUNCHED)} more`}
        </>
      ),
    ],
  ];
  return (
    <>
      <header>
        <h3>{event.name}</h3>
        {link && (
          <a href={link}>
            {event.category === "module" ? "See its ops" : `Open ${event.args.op ?? "this op"}`}
          </a>
        )}
      </header>
      <dl>
        {facts
          .filter(([, value]) => value)
          .map(([title, value]) => (
            <div key={title}>
              <dt>{title}</dt>
              <dd>{value}</dd>
            </div>
          ))}
      </dl>
    </>
  );
}
