// Layers, shapes, passes and lines in the tables and the flame graph.
import { download, expect, panel, rows, test } from "./fixtures";
import { job, step } from "./jobs";
import { gptJob } from "./layers";

const MAIN = { model: "net", run: "main" };

test("drills into scopes, folds layers, and finds the way back", async ({ page, server }) => {
  server.push(gptJob(MAIN, 2));
  await page.goto(server.link({ ...MAIN, view: "ops", group: "scope", idle: "off" }));
  const [table, names] = [rows(page, "Ops"), rows(page, "Ops").locator(".name")];
  await expect(table).toHaveText([/gpthost1\.20 ms/, /AdamWhost100 µs/]);
  await table.first().click();
  await expect(names).toHaveText(["gpt/h"]);
  await page.getByLabel("Depth").selectOption("4");
  await expect(names).toHaveCount(24);
  await page.getByRole("switch", { name: "Fold layers" }).check();
  await expect(table).toHaveText([/gpt\/h\/\*\/mlphost720 µs/, /gpt\/h\/\*\/attnhost480 µs/]);

  await table.first().click();
  await expect(names).toHaveText(["gpt/h/*/mlp"]);
  await page.getByLabel("Group by").selectOption("Pass");
  await page.reload();
  await expect(table).toHaveText([/backwardhost360 µs/, /forwardhost360 µs/]);
  expect((await download(page, "CSV"))[1].toString().trim().split("\n")).toHaveLength(3);
  await page.getByLabel("Group by").selectOption("Source line");
  await expect(table.filter({ hasText: "model.py" })).toHaveText([/\(20\): expandhost360 µs/]);
  await page.getByRole("link", { name: "All scopes" }).click();
  await expect(table.filter({ hasText: "model.py" })).toHaveText([/expand/, /attendhost240 µs/]);
});

test("a shape leads to its op, which has time and rate by shape", async ({ page, server }) => {
  server.push(gptJob(MAIN, 2));
  await page.goto(server.link({ ...MAIN, view: "ops", group: "shape", search: "aten::mm" }));
  await expect(rows(page, "Ops")).toHaveText([
    /aten::mm\[\[8, 64\], \[64, 256\]\]host360 µs/,
    /aten::mm\[\[8, 64\], \[64, 64\]\]host240 µs/,
  ]);
  await rows(page, "Ops").first().click();
  await expect(page.getByRole("dialog", { name: "aten::mm", exact: true })).toBeVisible();
  await expect(rows(page, "By input shape")).toHaveText([
    "[[8, 64], [64, 256]]host360 µs2430.0 µs200 GFLOP/s",
    "[[8, 64], [64, 64]]host240 µs2420.0 µs50.0 GFLOP/s",
  ]);
  await expect(panel(page, "Shapes")).not.toContainText("records no");
});

test("compares by scope, and within one", async ({ page, server }) => {
  server.push([...gptJob({ ...MAIN, run: "old" }, 6), ...gptJob(MAIN, 6, () => 300)]);
  await page.goto(server.link({ ...MAIN, base: "old", view: "compare", group: "scope" }));
  const first = rows(page, "Changes").first();
  await page.getByLabel("Depth").selectOption("3");
  await expect(first).toContainText("gpt/h/1slowerhost100 µs400 µs");
  await first.click();
  await expect(first).toContainText("gpt/h/1/mlpslowerhost60.0 µs360 µs");
  await page.getByLabel("Group by").selectOption("Pass");
  await expect(first).toContainText("backwardslowerhost50.0 µs350 µs");
  await page.getByLabel("Group by").selectOption("Input shapes");
  await rows(page, "Changes").filter({ hasText: "[64, 256]" }).click();
  await expect(page.getByRole("dialog", { name: "aten::mm", exact: true })).toBeVisible();
});

test("the flame graph stacks ops on their modules, and folds layers", async ({ page, server }) => {
  server.push(gptJob(MAIN, 2));
  await page.goto(server.link({ ...MAIN, view: "flame" }));
  await expect(page.getByRole("link", { name: "gpt/h/11/mlp/aten::mm: 30.0 µs" })).toBeVisible();
  await page.getByRole("switch", { name: "Fold layers" }).check();
  await page.getByRole("link", { name: "gpt/h/*/mlp/aten::mm: 360 µs" }).click();
  await expect(page.getByRole("dialog", { name: "aten::mm" })).toBeVisible();
});

test("a name scope is not repeated in the flame graph's leaf", async ({ page, server }) => {
  server.push(job("main", 2));
  await page.goto(server.link({ ...MAIN, view: "flame", zoom: "encoder/dense" }));
  await expect(page.getByRole("navigation", { name: "Scopes" }).locator("span")).toHaveText([
    "all",
    "encoder",
    "dense",
    "MatMul",
  ]);
});

test("a folded leaf of name scopes leads to all its ops", async ({ page, server }) => {
  const names = ["layer_0/Add_1", "layer_1/Add_2", "layer_1/Mul", "head/Add_1"];
  server.push([
    step(
      MAIN,
      0,
      names.map((name, index) => ({ name, us: 100 - index })),
    ),
  ]);
  await page.goto(server.link({ ...MAIN, view: "flame", fold: "on" }));
  await page.getByRole("link", { name: "layer_*/Add_*: 199 µs" }).click();
  await expect(rows(page, "Ops").locator(".name")).toHaveText(names.slice(0, 2));
});

test("a straggler's layer leads to its ops on that worker", async ({ page, server }) => {
  const workers = ["w0", "w1", "w2", "w3"];
  server.push(
    workers.flatMap((worker) => gptJob({ ...MAIN, worker }, 10, () => (worker === "w2" ? 600 : 0))),
  );
  await page.goto(server.link({ ...MAIN, view: "workers" }));
  const layer = panel(page, "Stragglers").locator(".layer");
  await expect(layer).toHaveText("In gpt/h/1/mlp, backward: 30.0 µs → 630 µs");
  await layer.getByRole("link").click();
  await expect(rows(page, "Ops")).toHaveText([/MmBackward0.*630 µs/, /aten::mm.*30\.0 µs/]);
});
