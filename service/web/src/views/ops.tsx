// The server sorts, groups and filters. Only the pages in view are fetched.
import { useCallback, useRef, useState } from "preact/hooks";

import { call, downloadCsv, literalPattern, ofOneTable, type Request } from "../data/api";
import type { OpRow, Side, SortBy } from "../data/protos";
import { useQuery } from "../data/query";
import { change, type Route, type Subject, selectorOf, useRoute } from "../data/route";
import type { Column } from "../ui/columns";
import { chosen, Download, Search, Segments, Switch } from "../ui/controls";
import { counted } from "../ui/format";
import { Neighbours } from "../ui/name";
import { Answer, Empty, NO_TRACES, Notes, OtherRange } from "../ui/panel";
import { Table } from "../ui/table";
import { type Group, GroupControls, groupingOf, GROUPS, rowLink, ScopeTrail } from "./grouping";
import { forRows, nameColumn, OP } from "./op_columns";

const PAGE_ROWS = 500;

const OP_GROUPS: Group[] = [
  ...GROUPS,
  ["device", "Device", "GROUP_BY_DEVICE"],
  ["class", "Device class", "GROUP_BY_DEVICE_CLASS"],
  ["worker", "Worker", "GROUP_BY_WORKER"],
];

const SORTS: [string, Column<OpRow>, SortBy][] = [
  ["", OP.selfPerStep, "SORT_BY_SELF_TIME"],
  ["total", OP.total, "SORT_BY_TOTAL_TIME"],
  ["mean", OP.average, "SORT_BY_AVG_TIME"],
  ["p99", OP.p99, "SORT_BY_P99"],
  ["calls", OP.calls, "SORT_BY_OCCURRENCES"],
  ["memory", OP.allocated, "SORT_BY_MEMORY"],
  ["name", OP.name, "SORT_BY_NAME"],
  ["type", OP.type, "SORT_BY_TYPE"],
];

const COLUMN_SETS: [string, string, Column<OpRow>[]][] = [
  ["", "Time", [OP.cumulative, OP.calls, OP.average, OP.p99, OP.total, OP.allocated]],
  ["spread", "Spread", [OP.min, OP.p50, OP.p95, OP.p99, OP.max, OP.deviation, OP.first, OP.start]],
  ["memory", "Memory", [OP.allocated, OP.memoryShare, OP.peak, OP.temporary]],
  [
    "rates",
    "Rates",
    [OP.rate, OP.bandwidth, OP.intensity, OP.bound, OP.ofPeak, OP.precision, OP.tensorCores],
  ],
];

function sideOf(name?: string): Side | undefined {
  return name === "host" ? "SIDE_HOST" : name === "device" ? "SIDE_DEVICE" : undefined;
}

function requestOf(route: Route): Request<"getOpTable"> {
  const search =
    route.search?.trim() &&
    (route.regex ? route.search : `(?i)${literalPattern(route.search.trim())}`);
  return {
    side: sideOf(route.side),
    exclude_idle: route.idle === "off",
    ...groupingOf(route, OP_GROUPS),
    sort_by: chosen(SORTS, route.sort)[2],
    name_filter: search,
  };
}

function columnsOf(route: Route): Column<OpRow>[] {
  const [group] = chosen(OP_GROUPS, route.group);
  return [
    OP.rank,
    nameColumn((row) => rowLink(route, row, OP_GROUPS)),
    ...(group === "" ? [OP.type] : group === "shape" ? [OP.shapes] : []),
    OP.side,
    OP.selfPerStep,
    OP.selfShare,
    ...chosen(COLUMN_SETS, route.columns)[2],
  ];
}

function Toolbar({ subject, route }: { subject: Subject; route: Route }) {
  const save = () =>
    downloadCsv(
      "getOpTable",
      { ...requestOf(route), selector: selectorOf(subject) },
      [subject.model, subject.run, "ops"].join("-"),
    );
  return (
    <header>
      <Search label="Search names" />
      <Switch
        label="Regex"
        hint="Takes the search as an RE2 pattern, in which case matters."
        on={Boolean(route.regex)}
        onChange={(on) => change({ regex: on ? "on" : undefined })}
      />
      <GroupControls groups={OP_GROUPS} />
      <Segments
        label="Side"
        value={route.side}
        options={[
          ["", "Both"],
          ["device", "Device"],
          ["host", "Host"],
        ]}
        onChange={(side) => change({ side })}
      />
      <Switch
        label="Idle"
        hint="Shows each side's IDLE row, and counts it in the percentages."
        on={route.idle !== "off"}
        onChange={(on) => change({ idle: on ? undefined : "off" })}
      />
      <div class="tools">
        <Segments
          label="Columns"
          value={route.columns}
          options={COLUMN_SETS.map(([value, title]) => [value, title])}
          onChange={(columns) => change({ columns })}
        />
        <Download label="CSV" hint="Saves these rows with every column." start={save} />
      </div>
    </header>
  );
}

export function Ops({ subject }: { subject: Subject }) {
  const route = useRoute();
  const request = requestOf(route);
  const question = JSON.stringify([subject, request]);
  const [view, setView] = useState({ question, firstPage: 0, lastPage: 0 });
  const { firstPage, lastPage } = view.question === question ? view : { firstPage: 0, lastPage: 0 };
  const onView = useCallback(
    (first: number, end: number) => {
      // Some way ahead, so that rows are there before they scroll in.
      const [firstPage, lastPage] = [first - PAGE_ROWS / 4, end + PAGE_ROWS / 4].map((row) =>
        Math.max(0, Math.floor(row / PAGE_ROWS)),
      ) as [number, number];
      const next = { question, firstPage, lastPage };
      setView((last) => (JSON.stringify(last) === JSON.stringify(next) ? last : next));
    },
    [question],
  );

  // The first page sets the columns and the bars' scale, so that they stay while the table scrolls.
  const firstRows = useRef<OpRow[]>([]);
  const query = useQuery([question, firstPage, lastPage], async (signal) => {
    // A drag of the scroll bar passes many pages that nobody will read.
    if (firstPage > 0) await new Promise((resume) => setTimeout(resume, 60));
    const [offset, size] = [firstPage * PAGE_ROWS, (lastPage - firstPage + 1) * PAGE_ROWS];
    const selector = selectorOf(subject);
    const page = (page_token: string, page_size: number) =>
      call("getOpTable", { ...request, selector, page_token, page_size }, signal);
    // A number as a token is an offset. Rows with long names may need several replies.
    const reply = await ofOneTable(async () => {
      const first = await page(offset > 0 ? String(offset) : "", size);
      for (let last = first; first.rows.length < size && last.next_page_token;) {
        last = await page(last.next_page_token, size - first.rows.length);
        first.rows.push(...last.rows);
      }
      return first;
    });
    if (offset === 0) firstRows.current = reply.rows;
    return { question, offset, reply, names: reply.rows.map((row) => row.op_name || row.name) };
  });

  const shares = firstRows.current.flatMap((row) => [
    row.self_time_fraction ?? 0,
    row.memory_fraction ?? 0,
  ]);
  const isGrouped = !["", "shape"].includes(chosen(OP_GROUPS, route.group)[0]);
  const [, sortedBy] = chosen(SORTS, route.sort);
  const action = ({ title }: Column<OpRow>) => {
    const sort = SORTS.find(([, column]) => column.title === title)?.[0];
    return sort === undefined ? undefined : () => change({ sort });
  };
  return (
    <section class="panel" aria-label="Ops">
      <Toolbar subject={subject} route={route} />
      <ScopeTrail />
      <Answer
        query={{ ...query, loading: query.loading && query.data?.question !== question }}
        heightPx={400}
      >
        {({ offset, reply, names }) => (
          <>
            <OtherRange of={reply} />
            {reply.total_rows > 0 ? (
              <Neighbours names={names}>
                <Table
                  label="Ops"
                  columns={forRows(columnsOf(route), firstRows.current)}
                  count={reply.total_rows}
                  rowAt={(index) => reply.rows[index - offset]}
                  sorting={{ title: sortedBy.title, descending: Boolean(sortedBy.numeric), action }}
                  onView={onView}
                  resetKey={question}
                  fullShare={Math.max(0, ...shares)}
                />
              </Neighbours>
            ) : (
              <Empty>
                {reply.steps > 0 ? "No row matches the search, scope and side." : NO_TRACES}
              </Empty>
            )}
            <p class="notes" role="status">
              {counted(reply.total_rows, "row")} over {counted(reply.steps, "traced step")}.
              {request.name_filter &&
                isGrouped &&
                " A row counts only the ops that match, unless its own name does."}
            </p>
            <Notes of={reply} />
          </>
        )}
      </Answer>
    </section>
  );
}
