import { QueryServiceDefinition, type Selector } from "./protos";
import { Store } from "./store";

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

/** `path` is relative to the page, so that a proxy may serve both under a prefix. */
async function send(path: string, request: object, signal?: AbortSignal): Promise<Response> {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const headers = new Headers({ "Content-Type": "application/json" });
  if (token !== null) headers.set("Authorization", `Bearer ${token}`);
  const body = JSON.stringify(request);
  const response = await fetch(path, { method: "POST", headers, body, signal }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  // Another request may already have forgotten this token, or the user replaced it.
  if (response.status === 401 && token === sessionStorage.getItem(TOKEN_KEY)) {
    sessionStorage.removeItem(TOKEN_KEY);
    if (access.value === "open") access.set(token === null ? "missing" : "refused");
  }
  // A proxy's error page is not JSON.
  const error = (await response.json().catch(() => null)) as { message?: string } | null;
  const message = error?.message ?? `The server answered with status ${response.status}.`;
  throw response.status === 409 ? new TableChanged(message) : new Error(message);
}

export async function call<M extends Method>(
  method: M,
  request: Request<M>,
  signal: AbortSignal,
): Promise<Reply<M>> {
  const { name, responseType } = QueryServiceDefinition.methods[method];
  const response = await send(`api/v1/${name}`, request, signal);
  return responseType.fromJSON(await response.json()) as Reply<M>;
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
  const response = await send(path, request);
  save(await response.blob(), fileName);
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
