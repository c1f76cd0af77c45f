// Who hung, who died and who is late. It also leaves screenshots in test-results/.
import type { Page } from "@playwright/test";

import { expect, openView, panel, rows, settled, stat, test, VIEWS } from "./fixtures";
import { job, MINUTE_MS, START_MS } from "./jobs";
import { beats, crash, frame, hang, lateJob, SECOND_US } from "./ranks";

const WORKERS = { model: "net", view: "workers" };

async function fitsLaptopAndPhone(page: Page, name: string): Promise<void> {
  for (const width of [390, 1366]) {
    await page.setViewportSize({ width, height: 768 });
    await settled(page);
    await expect.poll(() => page.evaluate(() => document.documentElement.scrollWidth)).toBe(width);
    await page.screenshot({ path: test.info().outputPath(`${name}-${width}.png`), fullPage: true });
  }
}

test("lists each run's state, and none for a pushed file", async ({ page, server }) => {
  server.push([
    ...job("file", 3),
    ...beats("well", 2),
    ...beats("done", 2, () => ({ ending: { state: "RUN_STATE_FINISHED" } })),
    ...beats("broken", 2, crash(1, "ValueError: bad batch")),
    ...beats("shot", 2, () => ({ ending: { state: "RUN_STATE_KILLED", signal: 15 } })),
  ]);
  server.push(beats("stuck", 2, hang(1)));
  await page.goto(server.url);
  const stateOf = (run: string) => rows(page, "Runs").filter({ hasText: run }).locator(".state");
  await expect(stateOf("well")).toHaveText("Running");
  await expect(stateOf("done")).toHaveText("Finished");
  await expect(stateOf("broken")).toHaveText("Failed");
  await expect(stateOf("shot")).toHaveText("Killed");
  await expect(rows(page, "Runs").first()).toContainText("stuckHung–");
  await expect(stateOf("file")).toHaveCount(0);
  await expect(panel(page, "net").locator("header .state")).toHaveText("Hung");
  await fitsLaptopAndPhone(page, "Home");

  await page.getByRole("link", { name: "file" }).click();
  const picker = page.getByLabel("Run", { exact: true });
  await expect(picker.getByRole("option", { name: /stuck|file/ })).toHaveText([
    "stuck · hung",
    "file",
  ]);
  await openView(page, "Workers");
  await expect(panel(page, "State")).toHaveCount(0);
  await picker.selectOption("done");
  await expect(panel(page, "State").locator(".state")).toHaveText("Finished");
  await openView(page, "Overview");
  await expect(panel(page, "Run state")).toHaveCount(0);
});

test("an open page tells when a run falls silent", async ({ page, server }) => {
  server.push(beats("main", 2, () => ({ phase: "eval" })));
  await page.goto(server.link(WORKERS));
  await expect(rows(page, "Worker states").first()).toContainText("rank-0Running7500 mseval");
  await openView(page, "Overview");
  server.push(beats("main", 2, () => ({ period_us: SECOND_US })));
  await expect(panel(page, "Run state").locator(".state")).toHaveText("Silent");
});

test("tells of a launch that ended before its first step", async ({ page, server }) => {
  server.push(beats("main", 2, () => ({ ending: { state: "RUN_STATE_FINISHED" } })));
  const ending = { state: "RUN_STATE_FAILED", exception: "ImportError: no torch" };
  server.reportFalseStart({ model: "net", run: "main", ending });
  await page.goto(server.link({ model: "net" }));
  await expect(panel(page, "Run state")).toContainText(/^Failed.*before it sent a step.*no torch/);
  await openView(page, "Workers");
  await fitsLaptopAndPhone(page, "FalseStart");
  await page.getByLabel("Attempt").selectOption("1");
  await expect(rows(page, "Worker states")).toHaveCount(2);
});

test("walks from a hang to the line that holds the others up", async ({ page, server }) => {
  server.push(beats("main", 4, hang(2)));
  await page.goto(server.link({ model: "net" }));
  await expect(panel(page, "Run state")).toContainText(/^Hung.*rank-2.*read_shard.*data\.py:41/);
  await expect(panel(page, "Run state")).toBeInViewport();
  await expect(panel(page, "Findings").locator(".badge")).toHaveText(["Hang"]);
  await fitsLaptopAndPhone(page, "Overview");

  await panel(page, "Run state").getByRole("link", { name: "See workers" }).click();
  await expect(panel(page, "State")).toContainText(/rank-2.*It began at .*\. \w/);
  const groups = panel(page, "Stacks").getByRole("group");
  await expect(groups.locator("summary")).toHaveText([
    "Cause rank-2 in read_shard (data.py:41)",
    "3 workers in train (train.py:20) · waiting in all_reduce 1,204 of group dp",
  ]);
  const frames = groups.getByRole("listitem");
  await expect(frames).toHaveText(["read gzip.py:301", "read_shard data.py:41", /^train/]);
  const colour = (index: number) => frames.nth(index).evaluate((li) => getComputedStyle(li).color);
  expect(await colour(0)).not.toBe(await colour(1));
  await expect(rows(page, "Worker states").first()).toContainText(/^rank-2HungCause738\.0 s/);
  await fitsLaptopAndPhone(page, "Workers");

  // What was opened stays open when the answer is refreshed.
  await groups.last().locator("summary").click();
  server.push(beats("main", 4, (rank) => ({ ...hang(2)(rank), step: 8 })));
  await page.getByRole("button", { name: "Refresh now" }).click();
  await expect(rows(page, "Worker states").first()).toContainText("Cause8");
  await expect(groups.last().getByText("rank-0, rank-1, rank-3")).toBeVisible();
});

test("every view bears a run with heartbeats and no steps", async ({ page, server }) => {
  server.push(beats("main", 2, () => ({ steps: 0, step: undefined })));
  await page.goto(server.link({ model: "net" }));
  for (const view of VIEWS) {
    await openView(page, view);
    await expect(page.getByRole("alert")).toHaveCount(0);
    await expect(page.locator("main")).not.toContainText(/NaN|undefined|Infinity|Jan 1,|1970/);
  }
  await openView(page, "Workers");
  await expect(rows(page, "Worker states")).toHaveText([/^rank-0Running–/, /^rank-1Running–/]);
});

test("opens an earlier attempt, whose exception stays text", async ({ page, server }) => {
  const markup = "<img src=x onerror=alert(1)>";
  server.push(beats("main", 4, crash(1, `ValueError: ${markup}`)));
  server.push(beats("main", 4, hang(3, frame(markup, markup, 1)), Date.now()));
  await page.goto(server.link(WORKERS));
  await expect(panel(page, "Stacks").getByRole("listitem").nth(1)).toContainText(markup);
  const incidents = page.getByRole("list", { name: "Incidents" }).getByRole("listitem");
  await expect(incidents).toHaveText([/^Stopped worker.*rank-1.*Attempt 1/]);
  await fitsLaptopAndPhone(page, "Attempts");

  await page.getByRole("link", { name: "Open attempt 1" }).click();
  await page.reload();
  await expect(panel(page, "State")).toContainText(/attempt 1 of 2.*Failed.*rank-1/);
  await expect(panel(page, "Stacks").locator("pre")).toHaveText([
    `ValueError: ${markup}`,
    /Connection closed/,
  ]);
  await expect(page.locator("main img")).toHaveCount(0);
  await fitsLaptopAndPhone(page, "Failed");
  await page.getByRole("link", { name: "See the newest" }).click();
  await expect(panel(page, "State").locator(".state")).toHaveText("Hung");
});

test("splits collectives into waiting and transfer, and names who is late", async ({
  page,
  server,
}) => {
  server.push(lateJob(4, 21, 3));
  await page.goto(server.link(WORKERS));
  // Three of four wait for 500 us. 4 MB in 200 us is 20 GB/s, and 2 × 3/4 of that on a link.
  await expect(rows(page, "Collectives")).toHaveText([
    /^all_reduce · dp · 4 ranks3\.81 MiB(\d+)575 µs375 µs200 µs20\.0 GB\/s30\.0 GB\/srank-3, \1 of \1$/,
  ]);
  const byWorker = rows(page, "Collectives by worker");
  await expect(byWorker.first()).toHaveText(/^rank-3(\d+) of (\1)100\.0%0 µs200 µs$/);
  await expect(byWorker.last()).toContainText("0.0%500 µs200 µs");
  await expect(stat(page, "Last in")).toHaveText(/^(\d+) of \1$/);
  await expect(stat(page, "Step at pace")).toHaveText("1.20 ms");
  await expect(stat(page, "Slow since")).toHaveCount(0);
  await fitsLaptopAndPhone(page, "Late");
});

test("says since when a rank is slow", async ({ page, server }) => {
  server.push(lateJob(4, 60, 1, 40));
  await page.goto(server.link(WORKERS));
  const clock = new Date(START_MS + 40 * MINUTE_MS).toISOString().slice(11, 16);
  await expect(stat(page, "Slow since")).toContainText(clock);
  await expect(panel(page, "Stragglers").locator(".stats")).toContainText("step 40");
  await expect(panel(page, "Stragglers")).not.toContainText(/\dZ/);
});

test("a hang of 1,024 workers stays short, and finds any of them", async ({ page, server }) => {
  server.push([...lateJob(1024, 3, 777), ...beats("late", 1024, hang(777))]);
  await page.goto(server.link(WORKERS));
  await expect(rows(page, "Worker states").first()).toContainText("rank-777HungCause");
  await expect(rows(page, "Collectives by worker").first()).toContainText("rank-777");
  await panel(page, "Stacks").getByText("1,023 workers").click();
  await expect(panel(page, "Stacks")).toContainText("and 1,015 more");
  await fitsLaptopAndPhone(page, "Many");
  expect(await page.getByRole("row").count()).toBeLessThan(100);
  await page.getByRole("button", { name: "Name all" }).click();
  await expect(panel(page, "Stacks")).toContainText("rank-1023");
  await page.getByLabel("Search states").fill(" rank-1023 ");
  await expect(rows(page, "Worker states")).toHaveText([/^rank-1023Hung7/]);
});
