// The commands that findings suggest are run as they are shown.
import { execFileSync } from "node:child_process";
import { mkdirSync } from "node:fs";

import { expect, panel, test } from "./fixtures";
import { job } from "./jobs";
import { makeCertificate } from "./nginx";
import { built, Server } from "./server";

function run(command: string, env: Record<string, string> = {}): string {
  const program = built("client/cli/stepscope");
  return execFileSync(program, command.split(" ").slice(1), { env }).toString();
}

test("a finding's command reaches a server that is not on the usual port", async ({ page }) => {
  const demo = await Server.demo();
  try {
    await page.goto(demo.link({ model: "gpt" }));
    const findings = panel(page, "Findings");
    const command = findings.locator("code", { hasText: "shifts" });
    const isDirect = demo.url === demo.ownUrl;
    await expect(isDirect ? command : findings).toContainText(
      isDirect ? "--server" : "set STEPSCOPE_SERVER",
    );
    if (isDirect) await expect(findings).not.toContainText("proxy");
    const output = run(
      await command.innerText(),
      isDirect ? {} : { STEPSCOPE_SERVER: demo.grpcAddress },
    );
    expect(output).toContain("staged-slow-layer");
  } finally {
    await demo.stop();
  }
});

test.describe(() => {
  test.use({ ignoreHTTPSErrors: true });

  test("a finding's command reaches a server with TLS of its own", async ({ page }, info) => {
    const folder = info.outputPath();
    mkdirSync(folder, { recursive: true });
    makeCertificate(folder, "127.0.0.1");
    const certificate = `${folder}/cert.pem`;
    const server = await Server.start("--tls-cert", certificate, "--tls-key", `${folder}/key.pem`);
    try {
      server.push(job("main", 60, (minute) => (minute < 30 ? 400 : 800)));
      await page.goto(server.link({ model: "net" }));
      const command = panel(page, "Findings").locator("code", { hasText: "shifts" });
      await expect(command).toContainText("--server");
      // As if a public authority had signed it.
      const trust = { GRPC_DEFAULT_SSL_ROOTS_FILE_PATH: certificate };
      expect(run(await command.innerText(), trust)).toContain("run main rose");
    } finally {
      await server.stop();
    }
  });
});
