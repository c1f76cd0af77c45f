import type { ComponentChildren } from "preact";

import type { Format } from "./format";
import { Name } from "./name";

export interface Column<Row> {
  title: string;
  hint?: string;
  /** Without one, the column takes the room that is left. */
  widthPx?: number;
  /** The least of that room. */
  leastPx?: number;
  numeric?: boolean;
  /** It says what the row is, so it stays in view while the others scroll sideways. */
  isName?: boolean;
  /** Left out on a phone, to keep the main figures in view. */
  minor?: boolean;
  cell: (row: Row) => ComponentChildren;
  /** What a ListTable sorts by. */
  value?: (row: Row) => number | string | undefined;
}

export function figure<Row>(
  title: string,
  hint: string,
  value: (row: Row) => number | undefined,
  format: Format,
  widthPx = 78,
): Column<Row> {
  return { title, hint, widthPx, numeric: true, value, cell: (row) => format(value(row)) };
}

export function text<Row>(
  title: string,
  hint: string,
  value: (row: Row) => string,
  widthPx?: number,
): Column<Row> {
  return {
    title,
    hint,
    widthPx,
    value,
    cell: (row) => <span title={value(row)}>{value(row)}</span>,
  };
}

export function named<Row>(
  title: string,
  hint: string,
  value: (row: Row) => string,
  link?: (row: Row) => string,
): Column<Row> {
  const cell = (row: Row) => <Name name={value(row)} link={link?.(row)} />;
  return { title, hint, isName: true, value, cell };
}

/** Makes a column of names no wider than they need, which leaves the room to another. */
export function fitted<Row>(column: Column<Row>, rows: Row[]): Column<Row> {
  const longest = rows.reduce((most, row) => Math.max(most, String(column.value?.(row)).length), 0);
  return { ...column, widthPx: Math.max(88, Math.min(208, 24 + 8 * longest)) };
}

export function minor<Row>(column: Column<Row>): Column<Row> {
  return { ...column, minor: true };
}
