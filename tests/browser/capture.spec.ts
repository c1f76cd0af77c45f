// The test plays the job's workers.
import type { Page } from "@playwright/test";

import { expect, stat, test } from "./fixtures";
import { job } from "./jobs";
import { gpt, traced } from "./layers";
import { Server } from "./server";

const MAIN = { model: "net", run: "main" };
const STEP = { ...MAIN, view: "step" };

const progress = (page: Page) => page.getByRole("status", { name: "capture's progress" });
const button = (page: Page) => page.getByRole("button", { name: "Capture", exact: true });

class Worker {
  private readonly source;
  private step = 0;

  constructor(
    private readonly server: Server,
    worker: string,
  ) {
    this.source = { ...MAIN, worker, start_time: new Date(Date.now() - 10_000) };
    this.report();
  }

  /** Sends a step's timing with an answer to a capture, and gives the command that comes back. */
  report(capture?: object) {
    const timings = { steps: [{ step: this.step++, duration_us: 1300 }], capture };
    return this.server.push([{ source: this.source, timings }])[0]?.capture;
  }

  send(capture_id: string | undefined, step: number, extraUs: number): void {
    this.server.push([
      { ...traced(this.source, step, gpt(extraUs)), time: new Date(), capture_id },
    ]);
  }
}

test("captures steps on every worker, and opens the first", async ({ page, server }) => {
  const workers = [new Worker(server, "w0"), new Worker(server, "w1")];
  await page.goto(server.link(STEP));
  await expect(page.getByText("No step of this run is kept")).toBeVisible();
  await page.getByLabel("Next steps").selectOption("2");
  await page.getByRole("switch", { name: "With Python frames" }).check();
  await button(page).click();
  await expect(progress(page).getByRole("progressbar")).toBeVisible();

  for (const worker of workers) {
    await expect(page).not.toHaveURL(/step=7/);
    const command = worker.report();
    expect(command).toMatchObject({ steps: 2, stack: true });
    worker.report({ id: command?.id, steps: 2 });
    worker.send(command?.id, 7, 200);
    worker.send(command?.id, 8, 0);
  }
  await expect(page).toHaveURL(/step=7/);
  await expect(stat(page, "Trace")).toHaveText("1.50 ms");
  await expect(page.getByRole("application").getByRole("heading")).toHaveText([/^w0/, /^w1/]);
  await expect(page.getByRole("combobox", { name: "Step", exact: true })).toContainText("captured");
  await expect(progress(page).getByRole("progressbar")).toBeHidden();
});

test("gives a worker's reason for refusing", async ({ page, server }) => {
  const worker = new Worker(server, "w0");
  await page.goto(server.link(STEP));
  await button(page).click();
  await expect(progress(page).getByRole("progressbar")).toBeVisible();
  worker.report({ id: worker.report()?.id, steps: 0, reason: "captures are turned off" });
  await expect(progress(page)).toContainText("captures are turned off");
  await expect(button(page)).toBeVisible();
  await expect(page).not.toHaveURL(/step=/);
});

test("stops asking when told to", async ({ page, server }) => {
  new Worker(server, "w0");
  await page.clock.install();
  await page.goto(server.link(STEP));
  await button(page).click();
  await expect(progress(page).getByRole("progressbar")).toBeVisible();
  await page.getByRole("button", { name: "Stop waiting" }).click();
  const asked: string[] = [];
  page.on("request", (request) => asked.push(request.url()));
  await page.clock.runFor("00:10");
  await expect.poll(() => asked.join()).toContain("ListKeptSteps");
  expect(asked.join()).not.toContain("RequestCapture");
  await expect(progress(page)).toBeHidden();
});

test.describe("when the server refuses", () => {
  test.use({ expectedErrors: /^Failed to load resource/ });

  test("says that no job is running", async ({ page, server }) => {
    server.push(job("main", 2));
    await page.goto(server.link(STEP));
    await button(page).click();
    await expect(page.getByRole("alert")).toContainText("needs a job that is training");
  });

  test("says which scope the token lacks", async ({ page }, info) => {
    const [guarded, token] = await Server.guarded(info.outputPath("tokens"), "push,read");
    try {
      guarded.push(job("main", 2), token);
      await page.goto(guarded.link(STEP));
      await page.getByLabel("Token").fill(token);
      await page.keyboard.press("Enter");
      await button(page).click();
      await expect(page.getByRole("alert")).toContainText("lacks the scope capture");
      await expect(stat(page, "Trace")).toHaveText("1.00 ms");
    } finally {
      await guarded.stop();
    }
  });
});
