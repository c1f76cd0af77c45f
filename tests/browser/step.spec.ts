// The ways to a step, and what its page says beside the timeline.
import { expect, openView, panel, point, rows, settled, stat, test } from "./fixtures";
import { MINUTE_MS, START_MS, times } from "./jobs";
import { gpt, gptJob, traced } from "./layers";

const MAIN = { model: "net", run: "main" };
const slowdown = () => gptJob(MAIN, 60, (minute) => (minute < 30 ? 0 : 600));

test("walks from a finding to the event, and on to its op", async ({ page, server }) => {
  server.push(slowdown());
  await page.goto(server.url);
  await rows(page, "Runs").getByText("Slowdown").click();
  await panel(page, "Findings").getByRole("link", { name: "See step" }).click();
  await expect(stat(page, "Trace")).toHaveText("1.90 ms");
  await expect(rows(page, "Ops in this step").first()).toContainText(
    "MmBackward0host600 µs1.20 ms+600 µs",
  );
  // Not h/10 or h/11, and not the forward pass.
  await expect(panel(page, "Timeline").getByRole("status")).toHaveText("1 of 1");
  const event = panel(page, "Selected event");
  await expect(event).toContainText(/Duration630 µs.*PassbackwardScopegpt\/h\/1\/mlp/);
  await event.getByRole("link", { name: "Open" }).click();
  await expect(page.getByRole("dialog", { name: "MmBackward0" })).toBeVisible();
});

test("a shift links to a step on each side, and any can be the base", async ({ page, server }) => {
  server.push(slowdown());
  await page.goto(server.link(MAIN));
  const chart = panel(page, "Step time");
  await expect(chart).toContainText("In gpt/h/1/mlp, backward: 30.0 µs → 630 µs");
  await chart.getByRole("link", { name: "from before" }).click();
  await expect(stat(page, "Trace")).toHaveText("1.30 ms");
  await expect(panel(page, "Selected event")).toContainText("Duration30.0 µs");
  await page.getByLabel("Base", { exact: true }).selectOption("59");
  await page.getByLabel("Group by").selectOption("Scope");
  await expect(rows(page, "Ops in this step").first()).toContainText("1.80 ms1.20 ms−600 µs");
});

test("a step's layer narrows its timeline and its ops", async ({ page, server }) => {
  server.push(gptJob(MAIN, 6, (minute) => (minute === 5 ? 600 : 0)));
  await page.goto(server.link({ ...MAIN, view: "step" }));
  await panel(page, "Step").getByRole("link", { name: "gpt/h/1/mlp" }).click();
  await expect(panel(page, "Timeline").getByRole("status")).toHaveText("1 found");
  await expect(rows(page, "Ops in this step")).toHaveText([/30\.0 µs630 µs/, /^aten::mm/]);
});

test("opens the newest step, and stays on it while the job goes on", async ({ page, server }) => {
  server.push(gptJob(MAIN, 3));
  await page.goto(server.link(MAIN));
  await openView(page, "Step");
  await expect(page).toHaveURL(/step=2/);
  server.push([traced(MAIN, 3, gpt(700))]);
  const chooser = page.getByRole("combobox", { name: "Step", exact: true });
  await expect(chooser.locator("option").first()).toHaveText(/^3 · 2\.00 ms · .*newest/);
  await expect(stat(page, "Trace")).toHaveText("1.30 ms");
  await chooser.selectOption({ index: 0 });
  await expect(stat(page, "Trace")).toHaveText("2.00 ms");
});

test("tells apart two steps with one number", async ({ page, server }) => {
  const again = { ...traced(MAIN, 0, gpt(700)), time: new Date(START_MS + 5 * MINUTE_MS) };
  server.push([traced(MAIN, 0, gpt()), again]);
  await page.goto(server.link({ ...MAIN, view: "step" }));
  await expect(stat(page, "Trace")).toHaveText("2.00 ms");
  await page.getByRole("combobox", { name: "Step", exact: true }).selectOption({ index: 1 });
  await page.reload();
  await expect(stat(page, "Trace")).toHaveText("1.30 ms");
});

test("a point of the chart opens its step, kept or not", async ({ page, server }) => {
  // Step 1 of 0 to 2 is not traced. It lies in the middle, at the top of an axis up to 4 ms.
  const steps = times(3, (step) => ({
    step,
    duration_us: step === 1 ? 4000 : 1300,
    time: new Date(START_MS + step * MINUTE_MS),
    garbage_collection_us: step === 1 ? 2500 : 0,
  }));
  server.push([
    traced(MAIN, 0, gpt()),
    traced(MAIN, 2, gpt()),
    { source: MAIN, timings: { steps } },
  ]);
  const choose = async (axis: string, x: number, y: number, tip: RegExp) => {
    await page.goto(server.link({ ...MAIN, axis }));
    const chart = page.getByRole("img", { name: axis === "step" ? "by step" : "Step time over" });
    await expect(chart).toBeVisible();
    await settled(page);
    const { width = 0, height = 0 } = (await chart.boundingBox()) ?? {};
    const plotPx = height - 12 - (axis === "step" ? 40 : 26);
    await point(chart, (64 + x * (width - 80)) / width, (12 + (1 - y) * plotPx) / height);
    await expect(chart.locator(".chart-tip")).toHaveText(tip);
    await page.mouse.down();
    await page.mouse.up();
  };

  await choose("step", 1 / 2, 1, /^Step 1Step time4\.00 ms/);
  await expect(rows(page, "Timing")).toHaveText([/4\.00 ms.*2\.50 ms/]);
  await expect(panel(page, "Step")).toContainText(/not kept|not traced/);
  await expect(panel(page, "Timeline")).toBeHidden();
  await rows(page, "Kept steps").last().click();
  await expect(panel(page, "Timeline")).toContainText("49 events");
  await expect(page).toHaveURL(/step=0/);

  for (const [axis, x, y] of [
    ["step", 5 / 6, 1.3 / 4],
    ["time", 2 / 3, 0],
  ] as const) {
    await choose(axis, x, y, /^Step 2Kept as.*newest/);
    await expect(page).toHaveURL(/view=step.*step=2/);
  }
});
