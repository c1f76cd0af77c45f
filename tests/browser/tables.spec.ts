// What holds for every table.
import type { Locator } from "@playwright/test";

import { expect, openView, panel, point, rows, test } from "./fixtures";
import { COSTS, job, step, times } from "./jobs";
import { gptJob } from "./layers";

const MAIN = { model: "net", run: "main" };

/** Whether `text` is drawn within the boxes that cut it. */
function shows(name: Locator, text: string): Promise<boolean> {
  return name.evaluate((element, wanted) => {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
      const node = walker.currentNode;
      const start = node.textContent?.indexOf(wanted) ?? -1;
      if (start < 0) continue;
      const range = new Range();
      range.setStart(node, start);
      range.setEnd(node, start + wanted.length);
      const { left, right } = range.getBoundingClientRect();
      for (
        let part = node.parentElement;
        part && element.contains(part);
        part = part.parentElement
      ) {
        const box = part.getBoundingClientRect();
        if (left < box.left - 1 || right > box.right + 1) return false;
      }
      return right > left;
    }
    return false;
  }, text);
}

test("a long name shows where it differs, and all of it on focus", async ({ page, server }) => {
  const kernel = (functor: string) =>
    `void at::native::vectorized_elementwise_kernel<4, at::native::${functor}<float>, std::array<char*, 3ul> >(int)`;
  const host = (number: number) => `gpu-cluster-us-east-1-node-${number}.internal.example.com`;
  const ops = [
    ...["Fill", "Gelu"].map((functor) => ({ name: kernel(functor), us: 200 })),
    { name: "model/bert_pretrainer/transformer_encoder/layer_3/MatMul", us: 100 },
  ];
  server.push([41, 42].map((number) => step({ ...MAIN, worker: host(number) }, 0, ops)));
  await page.setViewportSize({ width: 390, height: 768 });
  await page.goto(server.link({ ...MAIN, view: "ops", idle: "off" }));
  for (const [index, part] of ["Fill", "Gelu", "layer_3"].entries())
    expect(await shows(rows(page, "Ops").nth(index).locator(".name"), part)).toBe(true);
  await rows(page, "Ops").first().focus();
  await expect(page.getByRole("tooltip")).toHaveText(kernel("Fill"));
  await openView(page, "Workers");
  expect(await shows(rows(page, "Workers").first().locator(".name"), "41")).toBe(true);
});

for (const width of [1366, 390]) {
  test(`the twins of a deep model show their layers, ${width} pixels wide`, async ({
    page,
    server,
  }) => {
    const block = "multi_head_attention_block/self_attention_with_relative_position";
    const ops = ["layer_3", "layer_4"].flatMap((layer) =>
      ["query", "value"].map((part) => ({
        name: `model/bert_pretrainer/encoder/${layer}/${block}/${block}/${part}/MatMul`,
        us: 100,
        shown: [layer, part, "MatMul"],
      })),
    );
    server.push([
      step(
        MAIN,
        0,
        ops.map(({ name, us }) => ({ name, us })),
      ),
    ]);
    await page.setViewportSize({ width, height: 768 });
    await page.goto(server.link({ ...MAIN, view: "ops", idle: "off" }));
    for (const { name, shown } of ops) {
      const cell = rows(page, "Ops").getByRole("link", { name });
      await expect(cell).toHaveText(name);
      for (const part of shown) expect(await shows(cell, part), `${part} of ${name}`).toBe(true);
    }
  });
}

test("a chosen run shows where it differs from the others", async ({ page, server }) => {
  const run = (seed: number) =>
    `sweep-2026-01-31-llama-finetune-with-a-cosine-schedule-seed-${seed}`;
  server.push([...job(run(41), 1), ...job(run(42), 2)]);
  await page.setViewportSize({ width: 390, height: 768 });
  await page.goto(server.link({ model: "net", run: run(42), view: "compare" }));
  for (const [label, seed] of [
    ["Run", "42"],
    ["Base run", "41"],
  ] as const) {
    const select = page.getByLabel(label, { exact: true });
    await expect(select.locator("option")).toHaveCount(2);
    expect(await shows(select.locator(".."), seed)).toBe(true);
  }
});

test("Type is left out where it repeats Name", async ({ page, server }) => {
  const optimizer = { name: "Optimizer.step#SGD.step", type: "Optimizer.step", us: 1 };
  server.push([...gptJob(MAIN, 1), step(MAIN, 1, [optimizer]), ...job("graph", 1)]);
  const type = page.getByRole("columnheader", { name: "Type" });
  await page.goto(server.link({ ...MAIN, view: "ops", run: "graph" }));
  await expect(type).toBeVisible();
  await page.getByLabel("Run", { exact: true }).selectOption("main");
  await expect(rows(page, "Ops").first()).toContainText("MmBackward0host");
  await expect(type).toHaveCount(0);
});

test("Overview's types show where they differ", async ({ page, server }) => {
  const types = ["input", "weight"].map(
    (end) => `aten::cudnn_convolution_transpose_backward_${end}`,
  );
  server.push([
    step(
      MAIN,
      0,
      types.map((type, index) => ({ name: type, type, us: 9 - index })),
    ),
  ]);
  await page.setViewportSize({ width: 390, height: 768 });
  await page.goto(server.link(MAIN));
  expect(await shows(panel(page, "Host against device").locator(".name").first(), "input")).toBe(
    true,
  );
});

test("a phone's screen cuts no figure in two", async ({ page, server }) => {
  server.push([...job("main", 5), ...job("change", 6, () => 600)]);
  await page.setViewportSize({ width: 390, height: 768 });
  await page.goto(server.link({ ...MAIN, run: "change", view: "compare" }));
  const first = rows(page, "Changes").first();
  await first.getByRole("link").scrollIntoViewIfNeeded();
  await expect(first.getByRole("cell", { name: "+200 µs", exact: true })).toBeInViewport({
    ratio: 0.99,
  });
});

test("the name stays while the figures scroll sideways", async ({ page, server }) => {
  server.push(job("main", 1));
  await page.setViewportSize({ width: 390, height: 768 });
  await page.goto(server.link({ ...MAIN, view: "ops" }));
  const first = rows(page, "Ops").first();
  await first.getByRole("cell").last().scrollIntoViewIfNeeded();
  await expect(first.getByRole("cell").last()).toBeInViewport();
  await expect(first.getByRole("link")).toBeInViewport({ ratio: 1 });
});

test("the first row is a Tab and an Enter away, and focus stays in view", async ({
  page,
  server,
}) => {
  const ops = times(30, (index) => ({ name: `op${index}`, us: 400 - index, more: COSTS }));
  server.push([step(MAIN, 0, ops)]);
  await page.goto(server.link({ ...MAIN, view: "roofline" }));
  await expect(rows(page, "Ops with FLOP figures").first()).toBeAttached();
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await expect(rows(page, "Ops with FLOP figures").first()).toBeFocused();
  for (const key of ["PageDown", "ArrowDown", "End", "Home"]) {
    await page.keyboard.press(key);
    await expect(page.locator("tr:focus")).toBeInViewport({ ratio: 0.9 });
  }
});

test("a roofline dot leads to its row", async ({ page, server }) => {
  const others = times(40, (index) => ({ name: `op${index}`, us: 2000, more: COSTS }));
  server.push([step(MAIN, 0, [...others, { name: "quick", us: 40, more: COSTS }])]);
  await page.goto(server.link({ ...MAIN, view: "roofline" }));
  // It lies at 20 FLOPs a byte and 100 GFLOP/s, on axes from 1 to 100 and 1 to 10,000.
  const plot = panel(page, "Roofline").getByRole("img");
  const { width = 0, height = 0 } = (await plot.boundingBox()) ?? {};
  const x = 96 + ((width - 120) * Math.log10(20)) / 2;
  await point(plot, x / width, (height - 44 - (height - 56) / 2) / height);
  await page.mouse.down();
  await page.mouse.up();
  await expect(page.locator("tr:focus")).toContainText("quick");
  await expect(page.locator("tr:focus")).toBeInViewport({ ratio: 0.9 });
});
