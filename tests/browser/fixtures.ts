import { readFileSync } from "node:fs";

import { test as base, expect, type Locator, type Page } from "@playwright/test";

import { PROXY_HOST } from "./nginx";
import { Server } from "./server";

export { expect };

interface Fixtures {
  /** An empty server of this test's own. */
  server: Server;
  /** The console errors that the test provokes. Any other fails it. */
  expectedErrors: RegExp | undefined;
}

export const test = base.extend<Fixtures>({
  expectedErrors: [undefined, { option: true }],
  // eslint-disable-next-line no-empty-pattern -- Playwright reads a fixture's needs from it.
  server: async ({}, provide) => {
    const server = await Server.start();
    await provide(server);
    await server.stop();
  },
  // It needs `server` only so that the page closes first.
  page: async ({ page, expectedErrors, server }, provide) => {
    const faults: string[] = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => {
      const text = message.text();
      if (message.type() === "error" && !expectedErrors?.test(text)) faults.push(text);
    });
    page.on("dialog", (dialog) => {
      faults.push(`a script ran: ${dialog.message()}`);
      void dialog.dismiss();
    });
    page.on("request", (request) => {
      const url = new URL(request.url().replace(/^blob:/, ""));
      if (![PROXY_HOST, new URL(server.url).hostname].includes(url.hostname))
        faults.push(`fetched ${url.href}`);
    });
    await provide(page);
    expect(faults).toEqual([]);
  },
});

export const VIEWS = [
  "Overview",
  "Ops",
  "Flame graph",
  "Step",
  "Roofline",
  "Memory",
  "Workers",
  "Compare",
];

export async function settled(page: Page): Promise<void> {
  await expect(page.locator("main .answer").first()).toBeAttached();
  await expect(page.locator("[aria-busy=true], .pending")).toHaveCount(0);
}

export async function openView(page: Page, name: string): Promise<void> {
  const tab = page.getByRole("navigation", { name: "Views" }).getByRole("link", { name });
  await tab.click();
  await expect(tab).toHaveAttribute("aria-current", "page");
  await settled(page);
}

export function panel(page: Page, name: string): Locator {
  return page.getByRole("region", { name, exact: true });
}

export function rows(page: Page, table: string): Locator {
  return page.getByRole("table", { name: table, exact: true }).locator("tbody tr[aria-rowindex]");
}

export function stat(within: Page | Locator, title: string): Locator {
  return within.locator(`.stats > div:has(dt :text-is("${title}")) > dt + dd`);
}

/** Clicks a download's button, and gives the file's name and bytes. */
export async function download(page: Page, button: string): Promise<[string, Buffer]> {
  const started = page.waitForEvent("download");
  await page.getByRole("button", { name: button }).click();
  const file = await started;
  return [file.suggestedFilename(), readFileSync(await file.path())];
}

/** Puts the pointer at fractions of the width and height of `target`. */
export async function point(target: Locator, x: number, y: number): Promise<void> {
  await target.scrollIntoViewIfNeeded();
  const box = await target.boundingBox();
  if (!box) throw new Error("the target is not shown");
  await target.page().mouse.move(box.x + x * box.width, box.y + y * box.height, { steps: 2 });
}

export async function drag(chart: Locator, from: number, to: number): Promise<void> {
  await point(chart, from, 0.5);
  await chart.page().mouse.down();
  await point(chart, to, 0.5);
  await chart.page().mouse.up();
}
