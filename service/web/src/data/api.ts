import { QueryServiceDefinition, type Selector } from "./protos";
import { Store } from "./store";
import { Outage, watched } from "./trouble";

type Methods = QueryServiceDefinition["methods"];
export type Method = keyof Methods;
export type Reply<M extends Method> = ReturnType<Methods[M]["responseType"]["fromJSON"]>;
type Fields<Message> = {
  [F in keyof Message]?: Message[F] extends Selector | undefined ? Partial<Selector> : Message[F];
};
export type Request<M extends Method> = Fields<ReturnType<Methods[M]["requestType"]["fromJSON"]>>;
type PagedMethod = {
  [M in Method]: Reply<M> extends { next_page_token: string } ? M : never;
}[Method];

const TOKEN_KEY = "stepscope-token";
const MOST_TABLE_TRIES = 4;
/** Just over the server's default --http-timeout, so that it gets to give its own reason. */
const TIMEOUT_MS = 65_000;

/** The server has lost a table between two of its pages. */
class TableChanged extends Error {}

/** Whether the server wants a token, and whether it refused the one that it got. */
export const access = new Store<"open" | "missing" | "refused">("open");

export function hasToken(): boolean {
  return sessionStorage.getItem(TOKEN_KEY) !== null;
}

export function signIn(token: string): void {
  sessionStorage.setItem(TOKEN_KEY, token);
  access.set("open");
}

export function signOut(): void {
  sessionStorage.removeItem(TOKEN_KEY);
  access.set("missing");
}

function errorOf(status: number, reason: string | undefined, token: string | null): Error {
  const message = reason ?? `The server answered with status ${status}.`;
  if (status === 409) return new TableChanged(message);
  // A server with tokens would have asked for one, so this one mistrusts the page's address.
  if (status === 403 && token === null && reason)
    return new Outage(`The server refuses this page: ${reason}.`);
  return status === 502 || status === 503 || !reason ? new Outage(message) : new Error(message);
}

/**
 * `path` is relative to the page, so that a proxy may serve both under a prefix. It reads the whole
 * body, since a server may stall in the middle of one.
 */
async function send(path: string, request: object, signal?: AbortSignal): Promise<Blob> {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const headers = new Headers({ "Content-Type": "application/json" });
  if (token !== null) headers.set("Authorization", `Bearer ${token}`);
  const late = new AbortController();
  const timer = setTimeout(() => late.abort(), TIMEOUT_MS);
  const exchange = fetch(path, {
    method: "POST",
    headers,
    body: JSON.stringify(request),
    signal: AbortSignal.any([late.signal, ...(signal ? [signal] : [])]),
  }).then(async (response) => [response, await response.blob()] as const);
  const [{ ok, status }, body] = await watched(exchange)
    .catch(() => {
      const isLate = late.signal.aborted;
      throw new Outage(isLate ? "The server does not answer." : "The server cannot be reached.");
    })
    .finally(() => clearTimeout(timer));
  if (ok) return body;
  // Another request may already have forgotten this token, or the user replaced it.
  if (status === 401 && token === sessionStorage.getItem(TOKEN_KEY)) {
    sessionStorage.removeItem(TOKEN_KEY);
    if (access.value === "open") access.set(token === null ? "missing" : "refused");
  }
  // A proxy's error page is not JSON.
  const error = (await new Response(body).json().catch(() => null)) as { message?: string } | null;
  throw errorOf(status, error?.message, token);
}

export async function call<M extends Method>(
  method: M,
  request: Request<M>,
  signal: AbortSignal,
): Promise<Reply<M>> {
  const { name, responseType } = QueryServiceDefinition.methods[method];
  const body = await send(`api/v1/${name}`, request, signal);
  return responseType.fromJSON(JSON.parse(await body.text())) as Reply<M>;
}

/** Runs `join`, which reads a table's pages, and again if they would not fit together. */
export async function ofOneTable<T>(join: () => Promise<T>): Promise<T> {
  for (let tries = 1; ; tries++) {
    try {
      return await join();
    } catch (error) {
      if (tries === MOST_TABLE_TRIES || !(error instanceof TableChanged)) throw error;
    }
  }
}

export function allPages<M extends PagedMethod>(
  method: M,
  request: Request<M>,
  signal: AbortSignal,
): Promise<[Reply<M>, ...Reply<M>[]]> {
  return ofOneTable(async () => {
    let page = await call(method, request, signal);
    const pages: [Reply<M>, ...Reply<M>[]] = [page];
    for (let token; (token = page.next_page_token);) {
      page = await call(method, { ...request, page_token: token }, signal);
      pages.push(page);
    }
    return pages;
  });
}

export function save(content: Blob, fileName: string): void {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(content);
  link.download = fileName;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** Fetches and then saves, because a plain link could not carry the token. */
async function download(path: string, request: object, fileName: string): Promise<void> {
  save(await send(path, request), fileName);
}

export function downloadCsv<M extends Method>(method: M, request: Request<M>, stem: string) {
  const { name } = QueryServiceDefinition.methods[method];
  return download(`api/v1/${name}?format=csv`, request, `${stem}.csv`);
}

export function downloadPprof(request: Request<"getOpTable">, stem: string) {
  return download("pprof", request, `${stem}.pb.gz`);
}

/** Escapes text for the RE2 patterns that filters take. */
export function literalPattern(text: string): string {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}
