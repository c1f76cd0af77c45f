// Where workers are held up or ended, one group for each place.
import { useState } from "preact/hooks";

import type * as pb from "../data/protos";
import { count, counted, someOf } from "../ui/format";
import { Panel } from "../ui/panel";

const GROUPS_AT_ONCE = 8;
const MOST_NAMED_WORKERS = 8;

function collectiveName(collective: pb.PendingCollective): string {
  const { name, sequence, group, inputs, is_point_to_point: isPair } = collective;
  const number = isPair ? "" : ` ${count(sequence)}`;
  return `${name}${number}${group && ` of group ${group}`}${inputs && `, on ${inputs}`}`;
}

function Thread({ thread: { name, frames } }: { thread: pb.ThreadStack }) {
  return (
    <div class="thread">
      {name && <h3>{name}</h3>}
      <ol>
        {frames.map((frame, index) => (
          <li key={index} class={frame.is_library ? "library" : undefined}>
            <code>
              <b>{frame.function}</b> {frame.file}
              {frame.line > 0 && `:${frame.line}`}
            </code>
          </li>
        ))}
      </ol>
    </div>
  );
}

function Members({ workers }: { workers: string[] }) {
  const [all, setAll] = useState(false);
  const isCut = !all && workers.length > MOST_NAMED_WORKERS;
  return (
    <p class="members">
      {someOf(workers, isCut ? MOST_NAMED_WORKERS : Infinity)}{" "}
      {isCut && <button onClick={() => setAll(true)}>Name all</button>}
    </p>
  );
}

interface GroupProps {
  group: pb.StackGroup;
  members: pb.WorkerStatus[];
  open: boolean;
}

function Group({ group: { workers, location, threads, waits_in }, members, open }: GroupProps) {
  const exception = members.find(({ worker }) => worker === workers[0])?.exception;
  return (
    <details open={open}>
      <summary>
        {members.some((each) => each.is_blamed) && <span class="badge bad">Cause</span>}{" "}
        <b>{workers.length > 2 ? counted(workers.length, "worker") : workers.join(", ")}</b>
        {location && (
          <>
            {" "}
            in <code>{location}</code>
          </>
        )}
        {waits_in && <span class="muted"> · waiting in {collectiveName(waits_in)}</span>}
      </summary>
      {workers.length > 2 && <Members workers={workers} />}
      {exception && <pre class="bad">{exception}</pre>}
      {threads.map((thread, index) => (
        <Thread key={index} thread={thread} />
      ))}
    </details>
  );
}

export function Stacks({ status: { stacks, workers } }: { status: pb.GetRunStatusResponse }) {
  const [limit, setLimit] = useState(GROUPS_AT_ONCE);
  const byStack = Map.groupBy(workers, ({ stack }) => stack);
  return (
    <Panel
      title="Stacks"
      hint="Workers that are held up, or ended, in the same place. The innermost call comes first, and libraries' calls are faint."
    >
      <div class="stacks">
        {stacks.slice(0, limit).map((group, index) => (
          <Group
            key={group.workers[0]}
            group={group}
            members={byStack.get(index + 1) ?? []}
            open={index === 0}
          />
        ))}
      </div>
      {stacks.length > limit && (
        <button onClick={() => setLimit(limit * 4)}>
          Show more ({count(stacks.length - limit)} left)
        </button>
      )}
    </Panel>
  );
}
