import { save } from "../data/api";
import { joinWorkers, type StepRequest } from "../data/kept_steps";
import type { KeptStep } from "../data/protos";
import { useQuery } from "../data/query";
import { change } from "../data/route";
import { loadTimeline } from "../timeline/load";
import { openInPerfetto } from "../timeline/perfetto";
import { Timeline } from "../timeline/timeline";
import { Download, Switch } from "../ui/controls";
import { Answer, Notes, Panel } from "../ui/panel";

/** At least one stays chosen. */
function Workers({ all, shown }: { all: string[]; shown: string[] }) {
  const toggle = (worker: string) => {
    const next = all.filter((each) => (each === worker) !== shown.includes(each));
    change({ workers: joinWorkers(next), event: undefined });
  };
  return (
    <div class="heading" role="group" aria-label="Workers shown">
      {all.map((worker) => (
        <Switch
          key={worker}
          label={worker}
          on={shown.includes(worker)}
          disabled={shown.every((each) => each === worker)}
          onChange={() => toggle(worker)}
        />
      ))}
    </div>
  );
}

interface Props {
  request: StepRequest;
  kept: KeptStep;
  /** All whose events are kept, of whom `kept` has those asked for. */
  workers: string[];
}

export function StepTimeline({ request, kept, workers }: Props) {
  const query = useQuery(request, (signal) => loadTimeline(request, signal), false);
  const json = query.loading ? undefined : query.data?.json;
  const stem = [request.selector?.model, kept.run, "step", kept.step ?? []].flat().join("-");
  return (
    <Panel
      title="Timeline"
      hint="Each worker's times count from the start of its own step. An arrow leads from a launch to its kernel. A device that lags may be busy with the step before where its lane is blank."
      tools={
        <>
          {workers.length > 1 && <Workers all={workers} shown={kept.workers} />}
          {json && (
            <>
              <Download
                label="JSON"
                hint="Saves the timeline as a Chrome trace."
                start={() => save(new Blob([json], { type: "application/json" }), `${stem}.json`)}
              />
              <Download
                icon="open"
                label="Open in Perfetto"
                hint="Loads ui.perfetto.dev in a new tab, and hands it the timeline within this browser."
                start={() => openInPerfetto(json, stem)}
              />
            </>
          )}
        </>
      }
    >
      {/* The selected event is known by its number, which means nothing in another timeline. */}
      <Answer query={query.loading ? { loading: true } : query} heightPx={360}>
        {(loaded) => (
          <>
            <Timeline entries={loaded.entries} stepUs={kept.duration_us} />
            <Notes of={loaded} />
          </>
        )}
      </Answer>
    </Panel>
  );
}
