import { call } from "../data/api";
import type { StepRequest } from "../data/kept_steps";
import type { GetStepResponse, OpChange } from "../data/protos";
import { useQuery } from "../data/query";
import { type Route, useRoute } from "../data/route";
import type { Column } from "../ui/columns";
import { count } from "../ui/format";
import { ListTable } from "../ui/list_table";
import { Answer, Empty, Notes, Panel } from "../ui/panel";
import { CHANGE, changeName } from "./changes";
import { GroupControls, groupingOf, ScopeTrail } from "./grouping";

const MOST_ROWS = 2000;

/** False if the run has no other step to compare with. */
export function hasBase({ kept, base }: GetStepResponse): boolean {
  return base?.step !== kept?.step || Number(base?.time) !== Number(kept?.time);
}

function columnsOf(route: Route, compared: boolean): Column<OpChange>[] {
  const name = changeName(route, compared ? "The greatest change comes first." : "Op or group.");
  const own = { ...CHANGE.new, title: "This step", hint: "Self time on an average worker." };
  const { side, base, change, relative, baseCalls, calls } = CHANGE;
  return compared
    ? [name, side, base, own, change, { ...relative, minor: true }, baseCalls, calls]
    : [name, side, own, calls];
}

export function StepOps({ request, baseStep }: { request: StepRequest; baseStep?: number }) {
  const route = useRoute();
  const whole = { ...request, ...groupingOf(route), base_step: baseStep, page_size: MOST_ROWS };
  const query = useQuery(whole, (signal) => call("getStep", whole, signal), false);
  return (
    <Panel
      title="Ops in this step"
      hint="Against the base step. Two single steps cannot tell a change from noise; Compare can."
      tools={<GroupControls />}
    >
      <ScopeTrail />
      <Answer query={query} heightPx={320}>
        {(reply) => (
          <>
            {reply.rows.length > 0 ? (
              <ListTable
                label="Ops in this step"
                columns={columnsOf(route, hasBase(reply))}
                rows={reply.rows}
              />
            ) : (
              <Empty>{reply.kept ? "No op is in this scope." : "It is no longer kept."}</Empty>
            )}
            {reply.next_page_token && (
              <p class="notes">
                These are the first {count(reply.rows.length)} of {count(reply.total_rows)} rows.
              </p>
            )}
            <Notes of={reply} />
          </>
        )}
      </Answer>
    </Panel>
  );
}
