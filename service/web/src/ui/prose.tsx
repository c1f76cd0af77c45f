import { Command } from "./command";
import { moment } from "./format";

/** Where a sentence gives one, and not as a part of a name. */
const UTC_TIME = /(?<=\(|, |\b(?:at|from|to|before|since) )\d{4}-\d\d-\d\dT[\d:.]+Z(?!\.?\w)/g;

/** With its times in the browser's zone, as all others on the page are. */
export function inLocalTime(text: string): string {
  return text.replace(UTC_TIME, (time) => (Date.parse(time) ? moment(Date.parse(time)) : time));
}

/** A sentence of the server's. What it puts in backticks is code, whose times stay in UTC. */
export function prose(text: string) {
  return text.split("`").map((part, i) => {
    if (i % 2 === 0) return inLocalTime(part);
    const words = /^stepscope (.+)/s.exec(part)?.[1];
    return words ? <Command key={i} words={words} /> : <code key={i}>{part}</code>;
  });
}
