import { defineConfig } from "@playwright/test";

import { PROXY_HOST } from "./nginx";

/** Those that use every view, a token, a download or a write. All would double the suite's time. */
const THROUGH_NGINX =
  /walks to a slow op|every view bears a run with only|asks for a token|saves the|captures steps|with no data|the usual port/;

export default defineConfig({
  // Generous, since they only end a test that hangs.
  timeout: 180_000,
  expect: { timeout: 30_000 },
  workers: 2,
  forbidOnly: true,
  projects: [
    { name: "direct" },
    {
      name: "nginx",
      grep: process.env.STEPSCOPE_ALL_THROUGH_NGINX ? undefined : THROUGH_NGINX,
      use: { ignoreHTTPSErrors: true },
    },
  ],
  use: {
    viewport: { width: 1366, height: 768 },
    timezoneId: "UTC",
    screenshot: "only-on-failure",
    launchOptions: {
      executablePath: process.env.STEPSCOPE_CHROMIUM,
      // No other name resolves, so that a test cannot reach Perfetto's site past its mock.
      args: [
        "--disable-gpu",
        "--disable-quic",
        `--host-resolver-rules=MAP ${PROXY_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1`,
      ],
    },
  },
});
