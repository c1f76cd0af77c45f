import { allPages } from "./api";
import type { Activity } from "./protos";
import { useQuery } from "./query";
import { type Subject, selectorOf } from "./route";

function newestFirst(a: { activity?: Activity }, b: { activity?: Activity }): number {
  // A run may have heartbeats before it has steps.
  const timeMs = ({ activity }: typeof a) =>
    Number(activity?.last_step_time ?? activity?.last_push_time ?? 0);
  return timeMs(b) - timeMs(a);
}

export function useModels() {
  return useQuery("models", async (signal) => {
    const pages = await allPages("listModels", {}, signal);
    return pages.flatMap((page) => page.models).sort(newestFirst);
  });
}

export function useRuns(model?: string) {
  return useQuery(model, async (signal) => {
    const pages = await allPages("listRuns", { selector: { model } }, signal);
    return pages.flatMap((page) => page.runs).sort(newestFirst);
  });
}

export function useWorkers(subject: Subject) {
  return useQuery(subject, async (signal) => {
    const pages = await allPages("listWorkers", { selector: selectorOf(subject) }, signal);
    return pages.flatMap((page) => page.workers);
  });
}
