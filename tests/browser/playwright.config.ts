import { defineConfig } from "@playwright/test";

export default defineConfig({
  // Generous, since they only end a test that hangs.
  timeout: 180_000,
  expect: { timeout: 30_000 },
  workers: 2,
  forbidOnly: true,
  use: {
    viewport: { width: 1366, height: 768 },
    timezoneId: "UTC",
    screenshot: "only-on-failure",
    launchOptions: {
      executablePath: process.env.STEPSCOPE_CHROMIUM,
      // No name resolves, so that a test cannot reach Perfetto's site past its mock.
      args: [
        "--disable-gpu",
        "--disable-quic",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
      ],
    },
  },
});
