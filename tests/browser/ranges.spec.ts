// A page says which steps its figures are of, and a link keeps showing the same ones.
import { drag, expect, panel, point, stat, test } from "./fixtures";
import { job, MINUTE_MS, START_MS, step, times } from "./jobs";

const COMPARE = { model: "net", view: "compare" };
const at = (minute: number) => new Date(START_MS + minute * MINUTE_MS).toISOString();
const clock = (minute: number) => at(minute).slice(11, 16);
const slowsDown = () => job("main", 60, (minute) => (minute < 30 ? 400 : 700));

test("a comparison's link keeps its base when another run arrives", async ({ page, server }) => {
  server.push([...job("main", 10), ...job("change", 12, () => 600)]);
  await page.goto(server.link({ ...COMPARE, run: "change" }));
  await expect(stat(page, "Step time")).toHaveText("+20.0%");
  server.push(job("between", 11, () => 9000));
  await page.reload();
  await expect(stat(page, "Step time")).toHaveText("+20.0%");
});

test("the older run is the base, or the page says that it is not", async ({ page, server }) => {
  server.push([...job("main", 10), ...job("change", 12, () => 600)]);
  await page.goto(server.link({ ...COMPARE, run: "main" }));
  await expect(stat(page, "Step time")).toHaveText("+20.0%");
  await expect(page.getByLabel("Base run")).toHaveValue("main");

  await page.goto(server.link({ ...COMPARE, run: "main", base: "change" }));
  await expect(page.getByText("The base is the later run")).toBeInViewport();
  await page.getByRole("link", { name: "Swap the sides" }).click();
  await expect(stat(page, "Step time")).toHaveText("+20.0%");
});

test("a comparison shows the labels that differ", async ({ page, server }) => {
  const run = (name: string, from: number, labels: Record<string, string>) =>
    times(5, (minute) =>
      step({ model: "net", run: name, labels }, from + minute, [{ name: "op", us: 9 }]),
    );
  server.push([
    ...run("main", 0, { commit: "a1", gpu: "h100" }),
    ...run("change", 5, { commit: "<b>2", gpu: "h100", torch: "2.9" }),
  ]);
  await page.goto(server.link({ ...COMPARE, run: "change" }));
  await expect(
    page.getByRole("list", { name: "Labels that differ" }).getByRole("listitem"),
  ).toHaveText(["commit a1 → <b>2", "torch (none) → 2.9"]);
});

test("before and after has its finding's figures in a run of 40 s", async ({ page, server }) => {
  let endMs = START_MS + 5000;
  const steps = times(160, (number) => {
    const ms = number < 80 ? 200 : 300;
    return { step: number, duration_us: ms * 1000, time: new Date((endMs += ms)) };
  });
  server.push([{ source: { model: "net", run: "short" }, timings: { steps } }]);
  await page.goto(server.link({ model: "net" }));
  await expect(panel(page, "Findings")).toContainText("50.0%");
  await page.getByRole("link", { name: "Compare before and after" }).click();
  await expect(stat(page, "Step time")).toHaveText("+50.0%");
  const sides = page.getByRole("list", { name: "Sides" });
  await expect(sides.getByRole("listitem")).toHaveText([
    new RegExp(`^Base: short · Before .*${clock(0)}:21 · 79 steps`),
    new RegExp(`^New: short · Since .*${clock(0)}:21 · 80 steps`),
    /50\.0%/,
  ]);
  await expect(sides).toBeInViewport();
});

test("Overview leads with its range, and judges only that", async ({ page, server }) => {
  server.push(slowsDown());
  await page.goto(server.link({ model: "net", run: "main", from: at(5), to: at(25) }));
  const heading = page.getByRole("heading", { level: 1 });
  await expect(heading).toHaveText(new RegExp(`^main · .*${clock(5)} to .*${clock(25)}$`));
  await expect(heading).toBeInViewport();
  await expect(panel(page, "Findings").locator(".badge")).toHaveText("Healthy in this range");
  await expect(panel(page, "Findings")).not.toContainText("run is healthy");
});

test("a worker's tile is of the very range that was chosen", async ({ page, server }) => {
  // Both ends cut a minute, in whose other part the worker is far slower.
  const timed = (worker: string, us: (second: number) => number) => ({
    source: { model: "net", run: "main", worker },
    timings: {
      steps: times(600, (at) => ({
        step: at,
        duration_us: us(at),
        time: new Date(START_MS + 1000 * at),
      })),
    },
  });
  server.push([
    timed("w0", (second) => (second >= 150 && second < 330 ? 26_000 : 90_000)),
    timed("w1", () => 50_000),
  ]);
  await page.goto(server.link({ model: "net", worker: "w0", from: at(2.5), to: at(5.5) }));
  await expect(stat(page, "Step time")).toHaveText("26.0 ms");
  await expect(page.getByRole("heading", { level: 1 })).toContainText(`w0 · `);
  await expect(page.getByText("180 timed")).toBeVisible();
});

test("a tooltip has the new chart's time after a drag", async ({ page, server }) => {
  server.push(slowsDown());
  await page.goto(server.link({ model: "net", run: "main" }));
  const chart = page.getByRole("img", { name: "Step time over time" });
  await drag(chart, 0.7, 0.9);
  await expect(stat(page, "Step time")).toHaveText("1.30 ms");
  await expect(chart.locator(".chart-tip", { hasText: "mean–" })).toHaveCount(0);
  await point(chart, 0.9, 0.4);
  await expect(chart.locator(".chart-tip")).toContainText("mean1.30 ms");
});

test.describe("away from UTC", () => {
  test.use({ timezoneId: "Asia/Kolkata" });

  test("findings give local times, as the charts do", async ({ page, server }) => {
    server.push(slowsDown());
    await page.goto(server.link({ model: "net" }));
    await expect(panel(page, "Findings")).toContainText(`, ${clock(30 + 330)}`);
    await expect(panel(page, "Findings")).not.toContainText(/\dZ/);
  });

  test("a name that holds a time stays as it is", async ({ page, server }) => {
    const run = "2026-01-31T09:00:00Z";
    server.push(job(run, 60, (minute) => (minute < 30 ? 400 : 700)));
    await page.goto(server.link({ model: "net" }));
    await expect(panel(page, "Findings")).toContainText(`of run ${run} rose`);
  });
});
