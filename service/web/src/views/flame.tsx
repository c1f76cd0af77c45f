import { useMemo } from "preact/hooks";

import { allPages, downloadPprof, literalPattern, type Request } from "../data/api";
import { opLink } from "../data/open_op";
import type { OpRow } from "../data/protos";
import { useQuery } from "../data/query";
import { change, changed, type Subject, selectorOf, useRoute, viewLink } from "../data/route";
import { ROOT_SCOPE } from "../data/scopes";
import { Share } from "../ui/cells";
import { type Column, figure } from "../ui/columns";
import { Download, matches, Search, Segments } from "../ui/controls";
import { bytes, duration, percent, sideName } from "../ui/format";
import { ListTable } from "../ui/list_table";
import { Name } from "../ui/name";
import { Answer, Empty, NO_TRACES, Notes, Panel } from "../ui/panel";
import { hashOf } from "../ui/theme";
import { type Frame, layOut, type Placed, trail, treeOf } from "./flame_tree";
import { FoldSwitch } from "./grouping";

const FRAME_PX = 26;
/** About a pixel of a wide screen. */
const LEAST_WIDTH = 1 / 1500;
const LEAST_LABELLED_WIDTH = 0.015;
const HUES = ["blue", "green", "violet", "orange", "rose"];

/** Equal names get equal colours, so that a layer is known again among the gradients. */
function hueOf({ segment }: Frame): string | undefined {
  return HUES[hashOf(segment) % HUES.length];
}

/** The page of a frame's op or, if it stands for several, their rows. */
function opsLink({ ops, path, segment }: Frame): string {
  const [only] = ops;
  if (only && ops.size === 1 && !only.includes("*")) return opLink(only);
  return viewLink("ops", {
    scope: path.slice(0, -segment.length - 1) || ROOT_SCOPE,
    search: `(^|/)${segment.split("*").map(literalPattern).join(".*")}$`,
    regex: "on",
  });
}

function Graph({ rows }: { rows: OpRow[] }) {
  const { zoom = "", search, metric } = useRoute();
  const memory = metric === "memory";
  const root = useMemo(
    () =>
      treeOf(rows, (row) => (memory ? row.allocated_bytes_per_step : row.self_time_per_step_us)),
    [rows, memory],
  );
  if (root.value === 0) return <Empty>This side records no {memory ? "memory" : "time"}.</Empty>;
  const format = memory ? bytes : duration;
  const above = trail(root, zoom);
  const placed: Placed[] = [
    ...above.map((frame, depth) => ({ frame, depth, left: 0, width: 1 })),
    ...layOut(above.at(-1) ?? root, above.length, LEAST_WIDTH),
  ];
  const depth = placed.reduce((most, each) => Math.max(most, each.depth), 0);
  const top = above.at(-1) ?? root;
  const within = [...top.children.values()].sort((a, b) => b.value - a.value);
  const linkOf = (frame: Frame) =>
    frame.ops.size > 0 && (frame.children.size === 0 || frame === top)
      ? opsLink(frame)
      : changed({ zoom: frame.path });
  const columns: Column<Frame>[] = [
    {
      title: `Within ${top.segment}`,
      hint: "The scopes and ops one level down.",
      isName: true,
      value: (frame) => frame.segment,
      cell: (frame) => <Name scoped name={frame.path} link={linkOf(frame)} />,
    },
    figure("Per step", "Summed over the ops in it.", (frame) => frame.value, format, 88),
    {
      ...figure("Share", "Of the whole side.", (frame) => frame.value, percent),
      widthPx: undefined,
      minor: true,
      cell: (frame) => <Share fraction={frame.value / root.value} />,
    },
  ];
  return (
    <>
      <nav class="flame" aria-label="Scopes" style={{ height: `${(depth + 1) * FRAME_PX}px` }}>
        {placed.map(({ frame, depth, left, width }) => {
          const name = frame.path || frame.segment;
          const figures = `${format(frame.value)} a step, ${percent(frame.value / root.value)}`;

          const dimmed = !matches(search, frame.path);
          const labelled = width >= LEAST_LABELLED_WIDTH;
          return (
            <a
              key={frame.path}
              class={dimmed || depth < above.length ? "grey" : hueOf(frame)}
              href={linkOf(frame)}
              tabIndex={labelled ? 0 : -1}
              aria-label={`${name}: ${figures}`}
              data-hint={`${name}\n${figures}`}
              style={{
                top: `${depth * FRAME_PX}px`,
                left: `${left * 100}%`,
                width: `${width * 100}%`,
              }}
            >
              {labelled && (
                <>
                  <span>{frame.segment}</span>
                  <small>{format(frame.value)}</small>
                </>
              )}
            </a>
          );
        })}
      </nav>
      <ListTable label="Scopes" columns={columns} rows={within} />
    </>
  );
}

export function Flame({ subject }: { subject: Subject }) {
  const route = useRoute();
  const fold_layers = Boolean(route.fold);
  const request = (): Request<"getOpTable"> => ({
    selector: selectorOf(subject),
    group_by: "GROUP_BY_SCOPE_AND_OP",
    fold_layers,
  });
  const query = useQuery([subject, fold_layers], async (signal) => {
    const pages = await allPages("getOpTable", { ...request(), exclude_idle: true }, signal);
    const rows = pages.flatMap((page) => page.rows);
    const notes = pages[0].notes.filter((note) => note.code !== "NOTE_CODE_REPLY_CUT");
    return { sides: Map.groupBy(rows, (row) => sideName(row.side)), notes, range: pages[0].range };
  });
  const sides = [...(query.data?.sides.keys() ?? [])];
  const side = sides.find((each) => each === route.side) ?? sides[0] ?? "";
  const save = () => downloadPprof(request(), [subject.model, subject.run].join("-"));
  return (
    <Panel
      title="Scopes"
      hint="A frame is as wide as all the ops in its scope, per step and without idle. Colours only tell names apart."
      tools={
        <>
          <Search label="Highlight names" />
          <FoldSwitch />
          {sides.length > 1 && (
            <Segments
              label="Side"
              value={side}
              options={[
                ["device", "Device"],
                ["host", "Host"],
              ]}
              onChange={(value) => change({ side: value })}
            />
          )}
          <Segments
            label="Width"
            value={route.metric}
            options={[
              ["", "Self time"],
              ["memory", "Allocated"],
            ]}
            onChange={(metric) => change({ metric })}
          />
          <Download label="pprof" hint="For pprof, Pyroscope or speedscope." start={save} />
        </>
      }
    >
      <Answer query={query} heightPx={200}>
        {(reply) => {
          const rows = reply.sides.get(side);
          if (!rows) return <Empty>{NO_TRACES}</Empty>;
          return (
            <>
              <Graph rows={rows} />
              <p class="notes">Choose a scope to zoom in, a bar above it to go back, or an op.</p>
              <Notes of={reply} />
            </>
          );
        }}
      </Answer>
    </Panel>
  );
}
