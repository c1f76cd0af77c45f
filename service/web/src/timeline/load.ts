import { allPages, type Request } from "../data/api";
import type { Note } from "../data/protos";
import { parseTrace, type Trace } from "./model";

export interface LoadedTimeline {
  json: Blob;
  trace: Trace;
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
  return { json, trace: parseTrace(await json.text()), notes: pages[0].notes };
}
