// Asks the running job to trace its next steps, and follows it until they are stored.
import { useEffect, useRef, useState } from "preact/hooks";

import { call, type Request } from "../data/api";
import type { RequestCaptureResponse } from "../data/protos";
import { messageOf } from "../data/query";
import type { Subject } from "../data/route";
import { Select, Switch } from "../ui/controls";
import { someOf } from "../ui/format";
import { hinted } from "../ui/hint";

const POLL_MS = 500;
const STEPS = ["1", "2", "4", "8", "16", "32"];
const MOST_NAMED_WORKERS = 4;

interface Progress {
  waiting?: boolean;
  reply?: RequestCaptureResponse;
  error?: string;
}

async function capture(
  request: Request<"requestCapture">,
  signal: AbortSignal,
  onReply: (reply: RequestCaptureResponse) => void,
): Promise<RequestCaptureResponse> {
  for (let reply = await call("requestCapture", request, signal); ;) {
    onReply(reply);
    if (reply.done) return reply;
    await new Promise((resume) => setTimeout(resume, POLL_MS));
    const { run, capture_id } = reply;
    reply = await call("requestCapture", { model: request.model, run, capture_id }, signal);
  }
}

/** Each reason once, with the workers that gave it, unless the server's sentence has it. */
function refusals({ workers, message }: RequestCaptureResponse): string[] {
  const unsaid = workers.filter(({ reason }) => !message.includes(reason));
  return [...Map.groupBy(unsaid, ({ reason }) => reason)].map(([reason, all]) => {
    const names = all.map(({ worker }) => worker);
    return `${someOf(names, MOST_NAMED_WORKERS)}: ${reason}`;
  });
}

interface CaptureProps {
  subject: Subject;
  /** Hears the first step that was stored. */
  onCaptured: (step: number) => void;
}

export function Capture({ subject: { model, run }, onCaptured }: CaptureProps) {
  const [steps, setSteps] = useState("1");
  const [stack, setStack] = useState(false);
  const [{ waiting, reply, error }, setProgress] = useState<Progress>({});
  const abort = useRef<AbortController | null>(null);
  useEffect(() => () => abort.current?.abort(), []);

  const start = () => {
    const { signal } = (abort.current = new AbortController());
    setProgress({ waiting: true });
    capture({ model, run, steps: Number(steps), stack }, signal, (each) =>
      setProgress({ waiting: !each.done, reply: each }),
    ).then(
      ({ steps: [first] }) => first !== undefined && onCaptured(first),
      (cause: unknown) => signal.aborted || setProgress({ error: messageOf(cause) }),
    );
  };
  const stop = () => {
    abort.current?.abort();
    setProgress({});
  };
  return (
    <>
      <div class="tools" role="group" aria-label="Capture">
        <Select
          label="Next steps"
          value={steps}
          options={STEPS.map((each) => [each, each])}
          onChange={setSteps}
        />
        <Switch
          label="With Python frames"
          hint="Also records every Python call, which slows those steps down."
          on={stack}
          onChange={setStack}
        />
        <button
          onClick={waiting ? stop : start}
          {...hinted(
            waiting
              ? "The job still traces the steps."
              : "The running job traces its next steps on all workers, and they are kept.",
          )}
        >
          {waiting ? "Stop waiting" : "Capture"}
        </button>
      </div>
      {error && (
        <p class="error progress" role="alert">
          {error}
        </p>
      )}
      <div class="progress" role="status" aria-label="The capture's progress">
        {reply && (
          <>
            <p class={reply.done && reply.steps.length === 0 ? "bad" : undefined}>
              {waiting && <progress />} {reply.message}
            </p>
            {refusals(reply).map((line) => (
              <p key={line} class="warn">
                {line}
              </p>
            ))}
          </>
        )}
      </div>
    </>
  );
}
