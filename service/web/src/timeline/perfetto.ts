// Hands a trace to Perfetto's page in another tab, by its postMessage protocol.
const PERFETTO = "https://ui.perfetto.dev";
const PING_MS = 100;
const PATIENCE_MS = 60_000;

/** Its page hears nothing until it has loaded. */
function answered(tab: Window): Promise<void> {
  const done = new AbortController();
  const deadlineMs = Date.now() + PATIENCE_MS;
  let timer: ReturnType<typeof setInterval>;
  return new Promise<void>((resolve, reject) => {
    const hear = ({ source, origin, data }: MessageEvent) => {
      if (source === tab && origin === PERFETTO && data === "PONG") resolve();
    };
    addEventListener("message", hear, { signal: done.signal });
    timer = setInterval(() => {
      // To any origin, since the tab starts as a blank page. It tells nothing.
      if (!tab.closed && Date.now() < deadlineMs) tab.postMessage("PING", "*");
      else reject(new Error("Perfetto did not answer. Save the JSON, and open it there."));
    }, PING_MS);
  }).finally(() => {
    done.abort();
    clearInterval(timer);
  });
}

/** Call it within a click, or the browser refuses the tab. */
export async function openInPerfetto(json: string, title: string): Promise<void> {
  const tab = open(PERFETTO);
  if (!tab) throw new Error("The browser blocked the new tab.");
  await answered(tab);
  const { buffer } = new TextEncoder().encode(json);
  tab.postMessage({ perfetto: { buffer, title, fileName: `${title}.json` } }, PERFETTO, [buffer]);
}
