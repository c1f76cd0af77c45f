import { allPages, type Request } from "../data/api";
import type { Note } from "../data/protos";
import type { Entry } from "./model";

export interface LoadedTimeline {
  json: Blob;
  entries: Entry[];
  notes: Note[];
}

function gunzip(data: Uint8Array): Promise<ArrayBuffer> {
  const packed = new Blob([new Uint8Array(data)]).stream();
  return new Response(packed.pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
}

export async function loadTimeline(
  request: Request<"getTimeline">,
  signal: AbortSignal,
): Promise<LoadedTimeline> {
  const pages = await allPages("getTimeline", request, signal);
  // Joined as bytes, since a page may end within a character.
  const pieces = await Promise.all(pages.map((page) => gunzip(page.data)));
  const json = new Blob(pieces, { type: "application/json" });
  const { traceEvents } = JSON.parse(await json.text()) as { traceEvents: Entry[] };
  return { json, entries: traceEvents, notes: pages[0].notes };
}
