import { gunzipSync } from "node:zlib";

import { download, expect, openView, rows, test } from "./fixtures";
import { job, step, times } from "./jobs";

const OPS = { model: "net", view: "ops" };

test("sorts, searches, groups and leaves out idle, all kept in the URL", async ({
  page,
  server,
}) => {
  server.push(job("main", 2));
  await page.goto(server.link(OPS));
  const names = rows(page, "Ops").locator(".name");
  const [encoder, decoder] = ["encoder/dense/MatMul", "decoder/MatMul"];
  await expect(names).toHaveText([encoder, decoder, "loss", "IDLE", "encoder/Relu"]);
  await page.getByRole("switch", { name: "Idle" }).uncheck();
  await expect(rows(page, "Ops").first()).toContainText("44.4%");
  await page.getByRole("button", { name: "Name", exact: true }).click();
  await expect(names).toHaveText([decoder, "encoder/Relu", encoder, "loss"]);
  await page.getByLabel("Search names").fill("matmul");
  await expect(names).toHaveText([decoder, encoder]);
  await page.reload();
  await expect(names).toHaveText([decoder, encoder]);

  await page.getByLabel("Search names").fill("(");
  await expect(page.getByText("No row matches")).toBeVisible();
  await page.getByLabel("Search names").fill("");
  await page.getByLabel("Group by").selectOption("Type");
  await expect(rows(page, "Ops")).toHaveText([/MatMul.*650 µs/, /Relu/, /Sum/]);
  await page.getByLabel("Group by").selectOption("Scope");
  await page.getByRole("link", { name: "(root)" }).click();
  await expect(names).toHaveText(["loss"]);
  await page.goBack();
  await page.getByRole("link", { name: "encoder", exact: true }).click();
  await expect(names).toHaveText(["encoder", "encoder/dense"]);
  await rows(page, "Ops").first().click();
  await expect(names).toHaveText(["encoder/Relu", encoder]);
  await page.getByRole("button", { name: "Device" }).click();
  await expect(page.getByText("No row matches")).toBeVisible();
});

test("a search picks ops before they are grouped, and a type leads to its ops", async ({
  page,
  server,
}) => {
  server.push(job("main", 2));
  await page.goto(server.link(OPS));
  const names = rows(page, "Ops").locator(".name");
  await page.getByLabel("Search names").fill(" sum ");
  await expect(names).toHaveText(["loss"]);
  await page.getByLabel("Search names").fill("encoder ");
  await expect(names).toHaveCount(2);
  await page.getByLabel("Group by").selectOption("Type");
  await expect(rows(page, "Ops")).toHaveText([/MatMul.*400 µs.*40\.0%/, /Relu.*100 µs/]);
  await expect(page.getByText("only the ops that match")).toBeVisible();
  const [, csv] = await download(page, "CSV");
  expect(
    csv
      .toString()
      .trim()
      .split("\n")
      .slice(1)
      .map((line) => line.split(",")[2]),
  ).toEqual(["MatMul", "Relu"]);

  await page.getByRole("link", { name: "MatMul" }).click();
  await expect(names).toHaveText(["encoder/dense/MatMul", "decoder/MatMul"]);
  await openView(page, "Overview");
  await page.getByRole("link", { name: "Sum", exact: true }).click();
  await expect(names).toHaveText(["loss"]);
});

test("by memory, the top allocator of either side is first", async ({ page, server }) => {
  const allocating = (bytes: number) => ({ us: 1, more: { allocated_bytes: bytes } });
  const ops = [
    ...times(600, (index) => ({ name: `op${index}`, kernel: "gemm", us: 9 })),
    { name: "workspace", kernel: "fill", ...allocating(2000) },
    { name: "empty", ...allocating(3000) },
    { name: "clone", ...allocating(1000) },
  ];
  server.push([step({ model: "net", run: "main" }, 0, ops)]);
  await page.goto(server.link(OPS));
  await page.getByRole("button", { name: "Alloc/step" }).click();
  for (const [index, start] of [/^1empty/, /^2workspace/, /^3clone/].entries())
    await expect(rows(page, "Ops").nth(index)).toHaveText(start);
});

test("loses no key of a search that is typed slowly", async ({ page, server }) => {
  server.push(job("main", 1));
  await page.goto(server.link(OPS));
  const search = page.getByLabel("Search names");
  await search.pressSequentially("encoder/dense", { delay: 170 });
  await expect(search).toHaveValue("encoder/dense");
  await expect(rows(page, "Ops").locator(".name")).toHaveText(["encoder/dense/MatMul"]);
});

test("saves the chosen rows as CSV, and the scopes for pprof", async ({ page, server }) => {
  server.push(job("main", 2));
  await page.goto(server.link({ ...OPS, search: "coder/", sort: "name", since: "6h" }));
  await expect(rows(page, "Ops")).toHaveCount(3);
  const [name, csv] = await download(page, "CSV");
  expect(name).toBe("net-main-ops.csv");
  const [header = [], ...lines] = csv
    .toString()
    .trim()
    .split(/\r?\n/)
    .map((line) => line.split(","));
  expect(lines.map((line) => Number(line[header.indexOf("self_time_us")]))).toEqual([
    500, 200, 800,
  ]);

  await openView(page, "Flame graph");
  const [, profile] = await download(page, "pprof");
  expect(gunzipSync(profile).toString()).toContain("encoder");
});

test("reaches any of 50,000 rows, and draws only those in view", async ({ page, server }) => {
  const ops = times(50_000, (index) => ({ name: `scope/op${index + 1}`, us: 50_000 - index }));
  server.push([step({ model: "net", run: "main" }, 0, ops)]);
  await page.goto(server.link({ ...OPS, idle: "off" }));
  await expect(page.getByText("50,000 rows")).toBeVisible();
  await page.locator(".table").evaluate((box) => box.scrollTo(0, box.scrollHeight / 2));
  await expect(page.getByRole("link", { name: "scope/op25005" })).toBeInViewport();
  expect(await rows(page, "Ops").count()).toBeLessThan(100);

  await rows(page, "Ops").nth(20).focus();
  await page.keyboard.press("End");
  await expect(page.locator("tr:focus")).toContainText("50,000scope/op50000");
  await expect(page.locator("tr:focus")).toBeInViewport({ ratio: 0.9 });
  await page.getByLabel("Search names").fill("op4999");
  await expect(rows(page, "Ops")).toHaveCount(11);
  const [, csv] = await download(page, "CSV");
  expect(csv.toString().trim().split("\n")).toHaveLength(12);

  // 50,000 × 50,001 / 2 us.
  await openView(page, "Flame graph");
  await expect(page.getByRole("link", { name: "scope: 20.8 min a step" })).toBeVisible();
});

test("works by keyboard, and explains its columns", async ({ page, server }) => {
  server.push(job("main", 2));
  await page.goto(server.link(OPS));
  await expect(rows(page, "Ops")).toHaveCount(5);
  await page.keyboard.press("/");
  await page.keyboard.type("MatMul");
  await expect(rows(page, "Ops")).toHaveCount(2);
  const tabTo = async (selector: string) => {
    for (let i = 0; i < 40 && !(await page.locator(selector).count()); i++) {
      await page.keyboard.press("Tab");
    }
  };
  await tabTo("th :focus:text-is('Self/step')");
  await expect(page.getByRole("tooltip")).toContainText("less that of nested ops");
  await tabTo("tr:focus");
  await page.keyboard.press("ArrowDown");
  await expect(page.locator("tr:focus")).toContainText("decoder/MatMul");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("dialog", { name: "decoder/MatMul" })).toBeVisible();
  await page.keyboard.press("Escape");
  await expect(page.getByRole("dialog")).toBeHidden();
  await expect(page.locator("tr:focus")).toContainText("decoder/MatMul");
});
