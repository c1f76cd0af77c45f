import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { resolve } from "node:path";

import { test } from "@playwright/test";

import { Nginx } from "./nginx";

/** As much of a PushResponse as tests read. */
export interface Acknowledgement {
  outcome: string;
  capture?: { id: string; steps: number; stack?: boolean };
}

export function built(path: string): string {
  return resolve(import.meta.dirname, "../../bazel-bin", path);
}

/** A real server on free ports, with its store in memory. The project `nginx` puts it behind TLS. */
export class Server {
  private proxy?: Nginx;

  private constructor(
    private readonly child: ChildProcess,
    readonly grpcAddress: string,
    readonly ownUrl: string,
  ) {}

  private get grpcurlFlag(): string {
    return this.ownUrl.startsWith("https:") ? "-insecure" : "-plaintext";
  }

  get url(): string {
    return this.proxy?.url ?? this.ownUrl;
  }

  static start(...flags: string[]): Promise<Server> {
    const ready = / address=(\S+).* http_address=(\S+) /;
    return Server.run("service/stepscoped", ["--store", "memory", ...flags], ready);
  }

  /** A server that wants tokens, and one with `scopes`, which it keeps in `file`. */
  static async guarded(
    file: string,
    scopes: string,
    model = "*",
  ): Promise<[Server, token: string]> {
    const flags = ["token", "tester", "--scope", scopes, "--model", model, "--tokens", file];
    const token = execFileSync(built("client/cli/stepscope"), flags, { stdio: "pipe" });
    return [await Server.start("--tokens", file), token.toString().trim()];
  }

  static demo(): Promise<Server> {
    return Server.run("demo/demo", [], /server on (\S+),[^]*dashboard is at http:..(\S+)\//);
  }

  /** `ready` matches the output that gives the gRPC and the HTTP address. */
  private static async run(program: string, flags: string[], ready: RegExp): Promise<Server> {
    const ports = { STEPSCOPE_LISTEN: "127.0.0.1:0", STEPSCOPE_HTTP_LISTEN: "127.0.0.1:0" };
    const child = spawn(built(program), flags, { env: { PATH: process.env.PATH, ...ports } });
    const scheme = flags.includes("--tls-cert") ? "https" : "http";
    let output = "";
    const server = await new Promise<Server>((started, failed) => {
      const read = (chunk: Buffer) => {
        output += chunk.toString();
        const [, grpc, http] = ready.exec(output) ?? [];
        if (grpc && http) started(new Server(child, grpc, `${scheme}://${http}/`));
      };
      child.stdout.on("data", read);
      child.stderr.on("data", read);
      child.on("error", failed);
      child.on("close", () => failed(new Error(`${program} ended:\n${output}`)));
    });
    if (test.info().project.name === "nginx")
      server.proxy = await Nginx.start(server.ownUrl, { tls: true });
    return server;
  }

  /** Sends the JSON of PushRequests, all of which must be committed. */
  push(requests: object[], token?: string): Acknowledgement[] {
    const header = token ? ["-H", `authorization: Bearer ${token}`] : [];
    const method = "stepscope.v1.IngestService/PushStream";
    const replies = execFileSync(
      "grpcurl",
      [this.grpcurlFlag, ...header, "-d", "@", this.grpcAddress, method],
      { input: requests.map((each) => JSON.stringify(each)).join("\n"), maxBuffer: Infinity },
    ).toString();
    if (replies.match(/OUTCOME_COMMITTED/g)?.length !== requests.length) throw new Error(replies);
    return replies.split(/^(?=\{)/m).map((reply) => JSON.parse(reply) as Acknowledgement);
  }

  reportFalseStart(request: object): void {
    const method = "stepscope.v1.IngestService/ReportFalseStart";
    execFileSync("grpcurl", [
      this.grpcurlFlag,
      "-d",
      JSON.stringify(request),
      this.grpcAddress,
      method,
    ]);
  }

  link(settings: Record<string, string>): string {
    return `${this.url}#${new URLSearchParams(settings).toString()}`;
  }

  /** It then takes connections, and answers none until the function returned is called. */
  freeze(): () => void {
    this.child.kill("SIGSTOP");
    return () => this.child.kill("SIGCONT");
  }

  async stop(): Promise<void> {
    await this.proxy?.stop();
    this.child.kill("SIGCONT");
    if (this.child.kill()) await once(this.child, "close");
  }
}
