import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer, isIP } from "node:net";
import { tmpdir, userInfo } from "node:os";
import { join } from "node:path";

/** It resolves to loopback in the tests' browser, which does not trust it as it does `localhost`. */
export const PROXY_HOST = "profiler.test";
const PATH = "/tools/profiler/";

export interface ProxyOptions {
  tls?: boolean;
  /** More directives, after `proxy_pass`. */
  settings?: string;
}

async function freePort(): Promise<number> {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  return port;
}

/** Writes `cert.pem` and `key.pem`. */
export function makeCertificate(folder: string, host: string): void {
  const key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout key.pem";
  const name = `-subj /CN=${host} -addext subjectAltName=${isIP(host) ? "IP" : "DNS"}:${host}`;
  const command = `req -x509 ${name} ${key} -out cert.pem`;
  execFileSync("openssl", command.split(" "), { cwd: folder, stdio: "pipe" });
}

/** A real nginx that serves `target` under a path. */
export class Nginx {
  private constructor(
    private readonly child: ChildProcess,
    private readonly folder: string,
    readonly url: string,
  ) {}

  static async start(target: string, { tls, settings = "" }: ProxyOptions = {}): Promise<Nginx> {
    const folder = mkdtempSync(join(tmpdir(), "stepscope-nginx-"));
    if (tls) makeCertificate(folder, PROXY_HOST);
    const port = await freePort();
    const temporary = ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"];
    writeFileSync(
      join(folder, "nginx.conf"),
      `daemon off;
      master_process off;
      user ${userInfo().username};
      pid nginx.pid;
      error_log stderr notice;
      events {}
      http {
        access_log off;
        ${temporary.map((kind) => `${kind}_temp_path temp;`).join(" ")}
        server {
          listen 127.0.0.1:${port} ${tls ? "ssl" : ""};
          ${tls ? "http2 on; ssl_certificate cert.pem; ssl_certificate_key key.pem;" : ""}
          location ${PATH} { proxy_pass ${target}; ${settings} }
        }
      }`,
    );
    const child = spawn("nginx", ["-e", "stderr", "-p", folder, "-c", "nginx.conf"]);
    let log = "";
    await new Promise<void>((started, failed) => {
      // It gives its version once it listens.
      child.stderr.on("data", (chunk: Buffer) => {
        if ((log += chunk.toString()).includes(": nginx/")) started();
      });
      child.on("error", failed);
      child.on("close", () => failed(new Error(`nginx ended:\n${log}`)));
    });
    return new Nginx(child, folder, `${tls ? "https" : "http"}://${PROXY_HOST}:${port}${PATH}`);
  }

  async stop(): Promise<void> {
    if (this.child.kill("SIGKILL")) await once(this.child, "close");
    rmSync(this.folder, { recursive: true, force: true });
  }
}
