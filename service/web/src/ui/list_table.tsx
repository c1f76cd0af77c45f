import { useMemo } from "preact/hooks";

import { change, useRoute } from "../data/route";
import type { Column } from "./columns";
import { Neighbours } from "./name";
import { Table } from "./table";

const collator = new Intl.Collator("en", { numeric: true });

/** Rows without the value come last, either way. */
function sorted<Row>(rows: Row[], value: NonNullable<Column<Row>["value"]>, descending: boolean) {
  return rows.toSorted((first, second) => {
    const [a, b] = [value(first), value(second)];
    if (a === undefined || b === undefined)
      return Number(a === undefined) - Number(b === undefined);
    const order = typeof a === "number" ? a - Number(b) : collator.compare(a, String(b));
    return descending ? -order : order;
  });
}

interface ListTableProps<Row> {
  label: string;
  columns: Column<Row>[];
  rows: Row[];
  maxRows?: number;
  fullShare?: number;
  /** The table moves its focus to this row whenever the object is new. */
  goTo?: { row: Row };
}

/** A table whose rows are all at hand. The URL's `order` is LABEL.COLUMN, after "-" to descend. */
export function ListTable<Row>(props: ListTableProps<Row>) {
  const { label, columns, rows, maxRows = 12, fullShare } = props;
  const { order = "" } = useRoute();
  const descending = order.startsWith("-");
  const keyOf = (column: Column<Row>) => `${label}.${column.title}`;
  const by = columns.find((column) => keyOf(column) === order.replace(/^-/, ""));
  const value = by?.value;
  const shown = useMemo(
    () => (value ? sorted(rows, value, descending) : rows),
    [rows, value, descending],
  );
  const action = (column: Column<Row>) => {
    const descend = column === by ? !descending : column.numeric;
    return column.value && (() => change({ order: (descend ? "-" : "") + keyOf(column) }));
  };
  const nameOf = columns.find((column) => column.isName)?.value;
  const names = useMemo(() => rows.map((row) => String(nameOf?.(row) ?? "")), [rows, nameOf]);
  // eslint-disable-next-line react-hooks/exhaustive-deps -- New rows must not take the focus again.
  const goTo = useMemo(() => props.goTo && { index: shown.indexOf(props.goTo.row) }, [props.goTo]);
  return (
    <Neighbours names={names}>
      <Table
        label={label}
        columns={columns}
        count={shown.length}
        rowAt={(index) => shown[index]}
        sorting={{ title: by?.title, descending, action }}
        maxRows={maxRows}
        resetKey={by && order}
        fullShare={fullShare}
        goTo={goTo}
      />
    </Neighbours>
  );
}
