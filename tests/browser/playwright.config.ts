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
      args: ["--disable-gpu", "--disable-quic"],
    },
  },
});
