import { allPages, type Request } from "../data/api";
import type { Note } from "../data/protos";
import type { Entry } from "./model";

export interface LoadedTimeline {
  json: string;
  entries: Entry[];
  notes: Note[];
}

function gunzip(data: Uint8Array): Promise<ArrayBuffer> {
  const packed = new Response(new Uint8Array(data)).body;
  return new Response(packed?.pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
}

export async function loadTimeline(
  request: Request<"getTimeline">,
  signal: AbortSignal,
): Promise<LoadedTimeline> {
  const pages = await allPages("getTimeline", request, signal);
  const pieces = await Promise.all(pages.map((page) => gunzip(page.data)));
  // As a stream, since a page may end within a character.
  const decoder = new TextDecoder();
  const json = pieces.map((piece) => decoder.decode(piece, { stream: true })).join("");
  const { traceEvents } = JSON.parse(json) as { traceEvents: Entry[] };
  return { json, entries: traceEvents, notes: pages[0].notes };
}
