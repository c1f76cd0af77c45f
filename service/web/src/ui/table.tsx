// Tables draw only the rows in view, so their length costs nothing.
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";

import { Store, useStore } from "../data/store";
import type { Column } from "./columns";
import { hinted, Term } from "./hint";

/** As in table.css. */
const ROW_PX = 28;

const FLEXIBLE_COLUMN_PX = 176;
const NAME_COLUMN_PX = 208;
const NARROWEST_NAME_PX = 168;

const phoneWidth = matchMedia("(width < 640px)");
const onPhone = new Store(phoneWidth.matches);
phoneWidth.addEventListener("change", () => onPhone.set(phoneWidth.matches));

export interface Sorting<Row> {
  /** The title of the column that the rows are in order of. */
  title?: string;
  descending: boolean;
  /** What a click on the column's header does, if it sorts. */
  action: (column: Column<Row>) => (() => void) | undefined;
}

interface TableProps<Row> {
  label: string;
  columns: Column<Row>[];
  count: number;
  /** Undefined while the row loads. */
  rowAt: (index: number) => Row | undefined;
  sorting: Sorting<Row>;
  /** The most rows to show at once. Without it, the table fills the window. */
  maxRows?: number;
  /** Hears which rows are drawn, from `first` up to `end`. */
  onView?: (first: number, end: number) => void;
  /** The table goes back to its top when this changes. */
  resetKey?: string;
  /** The fraction at which a Share's bar is full. */
  fullShare?: number;
  /** The table moves its focus to this row whenever the object is new. */
  goTo?: { index: number };
}

function leastPxOf<Row>({ widthPx, leastPx, isName }: Column<Row>): number {
  return widthPx ?? leastPx ?? (isName ? NAME_COLUMN_PX : FLEXIBLE_COLUMN_PX);
}

/** Sizes the name so that the box ends between two columns: half a figure reads as another. */
function forPhone<Row>(all: Column<Row>[], boxPx: number): Column<Row>[] {
  const [name, ...others] = all.filter((column) => !column.minor);
  if (!name) return [];
  let widthPx = boxPx;
  for (const column of others) {
    if (widthPx - leastPxOf(column) < NARROWEST_NAME_PX) break;
    widthPx -= leastPxOf(column);
  }
  const isCut = others.reduce((sum, each) => sum + leastPxOf(each), leastPxOf(name)) > boxPx;
  return [isCut && widthPx < boxPx && !name.numeric ? { ...name, widthPx } : name, ...others];
}

function classOf<Row>({ numeric, isName }: Column<Row>): string | undefined {
  return numeric ? "number" : isName ? "pinned" : undefined;
}

function Header<Row>({ column, sorting }: { column: Column<Row>; sorting: Sorting<Row> }) {
  const sort = sorting.action(column);
  const order = sorting.descending ? "descending" : "ascending";
  return (
    <th
      scope="col"
      class={classOf(column)}
      aria-sort={sorting.title === column.title ? order : undefined}
      style={{ width: column.widthPx && `${column.widthPx}px` }}
    >
      {sort ? (
        <button onClick={sort} {...hinted(column.hint)}>
          {column.title}
        </button>
      ) : (
        <Term hint={column.hint}>{column.title}</Term>
      )}
    </th>
  );
}

function Cells<Row>({ row, columns }: { row?: Row; columns: Column<Row>[] }) {
  return useMemo(
    () => (
      <>
        {columns.map((column) => (
          <td key={column.title} class={classOf(column)}>
            {row === undefined ? <i class="pending" /> : column.cell(row)}
          </td>
        ))}
      </>
    ),
    [row, columns],
  );
}

function Spacer({ rows }: { rows: number }) {
  return rows > 0 ? <tr aria-hidden="true" style={{ height: `${rows * ROW_PX}px` }} /> : null;
}

/** A click on a row, or Enter, follows the row's first link. */
export function Table<Row>(props: TableProps<Row>) {
  const { label, count, rowAt, sorting, maxRows, onView, resetKey, fullShare, goTo } = props;
  const phone = useStore(onPhone);
  const box = useRef<HTMLDivElement>(null);
  const [boxPx, setBoxPx] = useState(0);
  useLayoutEffect(() => {
    if (!phone || !box.current) return undefined;
    const measure = () => setBoxPx(box.current?.clientWidth ?? 0);
    measure();
    addEventListener("resize", measure);
    return () => removeEventListener("resize", measure);
  }, [phone]);
  // New whenever the parent draws, but not when the table merely scrolls.
  const columns = useMemo(
    () => (phone ? forPhone(props.columns, boxPx) : props.columns),
    [props, phone, boxPx],
  );
  const [top, setTop] = useState(0);
  // An object, so that moving to the same row draws again, and focuses it.
  const [{ index: cursor }, setCursor] = useState({ index: 0 });
  const wantsFocus = useRef(false);
  const inView = maxRows ?? Math.ceil(Math.max(innerHeight, screen.height) / ROW_PX);
  const spare = Math.ceil(inView / 3);
  const end = Math.min(count, top + inView + spare);
  const first = Math.max(0, Math.min(top, end - inView) - spare);
  const tabStop = cursor >= first && cursor < end ? cursor : Math.min(top, count - 1);

  useEffect(() => onView?.(first, end), [onView, first, end]);
  useLayoutEffect(() => {
    box.current?.scrollTo({ top: 0 });
    setTop(0);
    setCursor({ index: 0 });
  }, [resetKey]);
  useLayoutEffect(() => {
    if (!wantsFocus.current) return;
    wantsFocus.current = false;
    const row = box.current?.querySelector<HTMLElement>("tr[tabindex='0']");
    // The page scrolls too, if the table runs off the screen.
    row?.scrollIntoView({ block: "nearest", inline: "nearest" });
    row?.focus({ preventScroll: true });
  });

  const focusRow = (index: number) => {
    const scroller = box.current;
    if (!scroller) return;
    const lowestPx = (index + 2) * ROW_PX - scroller.clientHeight;
    scroller.scrollTop = Math.min(index * ROW_PX, Math.max(scroller.scrollTop, lowestPx));
    wantsFocus.current = true;
    setTop(Math.floor(scroller.scrollTop / ROW_PX));
    setCursor({ index });
  };
  useEffect(() => goTo && focusRow(goTo.index), [goTo]);

  const move = (event: KeyboardEvent, from: number) => {
    const page = Math.max(1, Math.floor((box.current?.clientHeight ?? 0) / ROW_PX) - 1);
    const moves = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page };
    const by = new Map(Object.entries({ ...moves, End: count, Home: -count })).get(event.key);
    if (by === undefined) return;
    event.preventDefault();
    focusRow(Math.max(0, Math.min(count - 1, from + by)));
  };

  const rows = Array.from({ length: end - first }, (_, offset) => {
    const index = first + offset;

    return (
      <tr
        key={index}
        aria-rowindex={index + 2}
        tabIndex={index === tabStop ? 0 : -1}
        onFocus={() => setCursor({ index })}
        onClick={(event) => {
          const plain = !(event.target as Element).closest("a") && getSelection()?.type !== "Range";
          // By a double click's second half, another row may be here.
          if (event.detail > 1) event.preventDefault();
          else if (plain) event.currentTarget.querySelector("a")?.click();
        }}
        onKeyDown={(event) => {
          if (event.key !== "Enter" || event.target !== event.currentTarget) move(event, index);
          else {
            event.preventDefault();
            event.currentTarget.querySelector("a")?.click();
          }
        }}
      >
        <Cells row={rowAt(index)} columns={columns} />
      </tr>
    );
  });

  const widthPx = columns.reduce((sum, each) => sum + leastPxOf(each), 0);
  return (
    <div
      ref={box}
      class={maxRows ? "table" : "table filling"}
      style={maxRows && count > maxRows ? { maxHeight: `${(maxRows + 1.5) * ROW_PX}px` } : {}}
      onScroll={(event) => {
        // Most frames get by on the spare rows.
        const now = Math.floor(event.currentTarget.scrollTop / ROW_PX);
        if (now === 0 || Math.abs(now - top) >= spare * 0.6) setTop(now);
      }}
    >
      <table
        aria-label={label}
        aria-rowcount={count + 1}
        style={{ minWidth: `${widthPx}px`, "--full-share": fullShare ? String(fullShare) : "1" }}
      >
        <thead>
          <tr aria-rowindex={1}>
            {columns.map((column) => (
              <Header key={column.title} column={column} sorting={sorting} />
            ))}
          </tr>
        </thead>
        <tbody>
          <Spacer key="above" rows={first} />
          {rows}
          <Spacer key="below" rows={count - end} />
        </tbody>
      </table>
    </div>
  );
}
