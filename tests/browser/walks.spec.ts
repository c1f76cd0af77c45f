// From the front page to an answer.
import { drag, expect, openView, panel, point, rows, stat, test } from "./fixtures";
import { fleet, job, MINUTE_MS, START_MS, step, times } from "./jobs";

test("walks to a slow op", async ({ page, server }) => {
  server.push(job("main", 10));
  await page.goto(server.url);
  await expect(rows(page, "Runs")).toHaveText([/main.*Healthy.*1\.00 ms.*just now/]);
  await page.getByRole("link", { name: "main" }).click();
  await expect(stat(page, "Step time")).toHaveText("1.00 ms");
  await expect(panel(page, "Breakdown")).toContainText(/compute900 µs 90\.0%.*idle100 µs 10\.0%/);
  await expect(panel(page, "Host against device")).toContainText("MatMul650 µs65.0%");

  await openView(page, "Ops");
  const slowest = rows(page, "Ops").first();
  await expect(slowest).toContainText(/encoder\/dense\/MatMul.*400 µs40\.0%/);
  await slowest.click();
  const drawer = page.getByRole("dialog", { name: "encoder/dense/MatMul" });
  await expect(stat(drawer, "Self/step")).toHaveText("400 µs");
  await expect(stat(drawer, "FLOP rate")).toHaveText("10.0 GFLOP/s");
  await expect(rows(page, "Outputs")).toHaveText(["float[32, 64]10"]);
  await point(panel(page, "Distribution on the host").getByRole("img"), 0.5, 0.5);
  await expect(page.locator(".chart-tip:visible")).toContainText("Calls10");
  await point(panel(page, "History").getByRole("img"), 0.5, 0.5);
  await expect(panel(page, "History").locator(".chart-tip")).toContainText("host400 µs");
});

test("walks to a stall, and to where the wall time went", async ({ page, server }) => {
  // It starts for 20 s. Every tenth of its 100 steps takes 5 s in place of 1, and it ends with 40 s of eval.
  let endMs = START_MS + 20_000;
  const steps = times(100, (number) => {
    const ms = number % 10 === 9 ? 5000 : 1000;
    const location = ms > 1000 ? "save (train.py:8)" : "";
    return { step: number, duration_us: ms * 1000, time: new Date((endMs += ms)), location };
  });
  const phases = [{ name: "eval", duration_us: 40e6, time: new Date(endMs) }];
  const source = { model: "net", run: "main", start_time: new Date(START_MS) };
  server.push([{ source, timings: { steps, phases } }]);
  await page.goto(server.url);
  await rows(page, "Runs").getByText("Slow steps").click();
  await expect(panel(page, "Findings")).toContainText(/10 steps, every 10th.*save \(train.py:8\)/);
  await expect(stat(page, "Goodput")).toHaveText("70.0%");
  await expect(panel(page, "Wall time")).toContainText(/eval40\.0 s 20\.0%start-up20\.0 s 10\.0%/);
});

test("gives goodput as a bound when repeated steps are unknown", async ({ page, server }) => {
  // Two launches of 40 steps of 1 s, with 20 s between them.
  server.push(
    [START_MS, START_MS + MINUTE_MS].map((startMs) => ({
      source: { model: "net", run: "main", start_time: new Date(startMs) },
      timings: {
        steps: times(40, (number) => ({
          step: number,
          duration_us: 1e6,
          time: new Date(startMs + 1000 * (number + 1)),
        })),
      },
    })),
  );
  await page.goto(server.url);
  await page.getByRole("link", { name: "main" }).click();
  await expect(stat(page, "Goodput")).toHaveText("≤ 80.0%");
});

test("walks to a straggler", async ({ page, server }) => {
  server.push(fleet(8, 10, 5));
  await page.goto(server.url);
  await rows(page, "Runs").getByText("Straggler").click();
  await panel(page, "Findings")
    .locator("li", { hasText: "Straggler" })
    .getByText("See workers")
    .click();
  await expect(panel(page, "Stragglers")).toContainText(/w5.*\+50\.0%500 µs a step/);
  await expect(rows(page, "Workers").first()).toContainText("w5Straggler1.50 ms+50.0%");

  const map = page.getByRole("img", { name: "Heat map of 8 workers" });
  await point(map, 0.5, 1 / 16);
  await expect(page.getByRole("tooltip")).toHaveText(/^w5.*1\.50 ms, \+50\.0% against peers$/s);
  await point(map, 0.5, 3 / 16);
  await expect(page.getByRole("tooltip")).toHaveText(/^w0.*1\.00 ms, 0\.0% against peers$/s);

  await page.getByRole("link", { name: "w5, a straggler" }).click();
  await expect(stat(page, "Workers")).toHaveText("1");
  await openView(page, "Ops");
  await expect(rows(page, "Ops").first()).toContainText(/forward.*1\.50 ms/);
});

test("walks to a comparison of two runs", async ({ page, server }) => {
  server.push([...job("main", 10), ...job("change", 11, () => 600)]);
  await page.goto(server.url);
  await page.getByRole("link", { name: "change" }).click();
  await openView(page, "Compare");
  await expect(page.getByLabel("Base run")).toHaveValue("main");
  await expect(stat(page, "Step time")).toHaveText("+20.0%");
  await expect(rows(page, "Changes").first()).toContainText(
    "encoder/dense/MatMulslowerhost400 µs600 µs+200 µs+50.0%",
  );
  await page.getByLabel("Group by").selectOption("Type");
  await expect(rows(page, "Changes").first()).toContainText("MatMulslowerhost650 µs850 µs");
});

test("walks from a slowdown to a comparison of before and after", async ({ page, server }) => {
  server.push(job("main", 60, (minute) => (minute < 30 ? 400 : 700)));
  await page.goto(server.url);
  await rows(page, "Runs").getByText("Slowdown").click();
  await page.getByRole("link", { name: "Compare before and after" }).click();
  await expect(stat(page, "Step time")).toHaveText("+30.0%");
  await expect(rows(page, "Changes").first()).toContainText("400 µs700 µs");
});

test("a drag sets the range for every view, and the URL keeps it", async ({ page, server }) => {
  server.push(job("main", 60, (minute) => (minute < 30 ? 400 : 700)));
  await page.goto(server.link({ model: "net" }));
  await expect(stat(page, "Step time")).toHaveText("1.15 ms");
  await drag(page.getByRole("img", { name: "Step time over time" }), 0.7, 0.9);
  await expect(stat(page, "Step time")).toHaveText("1.30 ms");
  await openView(page, "Ops");
  await page.reload();
  await expect(rows(page, "Ops").first()).toContainText("700 µs");
  await page.getByRole("button", { name: "Clear the time range" }).click();
  await expect(rows(page, "Ops").first()).toContainText("550 µs");
  await page.goBack();
  await expect(rows(page, "Ops").first()).toContainText("700 µs");

  await page.getByRole("button", { name: /^Time range/ }).click();
  await page.getByLabel("From", { exact: true }).fill("");
  const end = new Date(START_MS + 20 * MINUTE_MS).toISOString().slice(0, 16);
  await page.getByLabel("To", { exact: true }).fill(end);
  await page.keyboard.press("Enter");
  await expect(page.getByText("over 20 traced steps")).toBeVisible();
});

test("drags choose two ranges of one run to compare", async ({ page, server }) => {
  server.push(job("main", 60, (minute) => (minute < 30 ? 400 : 300)));
  await page.goto(server.link({ model: "net", view: "compare" }));
  await expect(page.getByText("Both sides are the same steps")).toBeVisible();
  await drag(panel(page, "Base").getByRole("img"), 0.2, 0.4);
  await drag(panel(page, "New").getByRole("img"), 0.9, 0.7);
  await expect(stat(page, "Step time")).toHaveText("−10.0%");
});

test("the flame graph sums scopes, zooms, and opens an op", async ({ page, server }) => {
  server.push(job("main", 2));
  await page.goto(server.link({ model: "net", view: "flame" }));
  const graph = page.getByRole("navigation", { name: "Scopes" });
  const width = async (name: string) =>
    (await graph.getByRole("link", { name }).boundingBox())?.width ?? NaN;
  const whole = await width("all: 900 µs a step");
  expect(await width("encoder: 500 µs a step, 55.6%")).toBeCloseTo((whole * 5) / 9, 0);
  await page.getByRole("link", { name: "encoder: " }).click();
  await expect(page.getByRole("link", { name: "decoder: " })).toBeHidden();
  expect(await width("encoder/Relu: 100 µs")).toBeCloseTo(whole / 5, 0);
  await page.getByRole("link", { name: "encoder/Relu: " }).click();
  await expect(page.getByRole("dialog", { name: "encoder/Relu" })).toBeVisible();
});

test("shows rates against the roof, and memory", async ({ page, server }) => {
  server.push(job("main", 5));
  await page.goto(server.link({ model: "net", view: "roofline" }));
  await expect(stat(page, "Ridge point")).toHaveText("10.0");
  await expect(rows(page, "Ops with FLOP figures")).toHaveText([
    /MatMul.*10\.0 GFLOP\/s500 MB\/s20\.0Compute/,
  ]);
  await openView(page, "Memory");
  await expect(rows(page, "Allocators")).toHaveText([/^heap.*3\.00 MiB/]);
  await expect(panel(page, "Tensor sizes")).toContainText("5 tensors, 40.0 KiB in all");
  await expect(rows(page, "Ops that allocate most")).toHaveText([/^loss.*1\.00 MiB/, /8\.00 KiB/]);
});

test("a GPU op has both sides and its kernels", async ({ page, server }) => {
  const ops = [
    { name: "conv", us: 20 },
    { name: "conv", us: 300, kernel: "volta_h884cudnn", more: { grid: [8, 2, 1] } },
  ];
  server.push([step({ model: "net", run: "main" }, 0, ops)]);
  await page.goto(server.link({ model: "net", run: "main", op: "conv" }));
  await expect(stat(panel(page, "Distribution on the device"), "Mean")).toHaveText("300 µs");
  await expect(stat(panel(page, "Distribution on the host"), "Mean")).toHaveText("20.0 µs");
  await expect(rows(page, "Kernels")).toHaveText([/^volta_h884cudnn1300 µs300 µs8×2×1.*used$/]);
});

test("the heat map bears 1,024 workers", async ({ page, server }) => {
  server.push(fleet(1024, 4, 777));
  await page.goto(server.link({ model: "net", view: "workers" }));
  const map = page.getByRole("img", { name: "Heat map of 1024 workers" });
  await expect(page.getByRole("link", { name: /a straggler/ })).toHaveText(["w777"]);
  await point(map, 0.5, 0.005);
  await expect(page.getByRole("tooltip")).toHaveText(/^w777.*\+50\.0% against peers$/s);
  await page.getByLabel("Search workers").fill("w1023");
  await expect(rows(page, "Workers")).toHaveText([/^w10231\.00 ms/]);
});
