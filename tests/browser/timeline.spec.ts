import type { Page } from "@playwright/test";

import { download, expect, panel, rows, test } from "./fixtures";
import { times } from "./jobs";
import { gpt, ON_GPU, traced } from "./layers";

const MAIN = { model: "net", run: "main" };
const STEP = { ...MAIN, view: "step", step: "1" };

const lanes = (page: Page) => page.getByRole("application", { name: "Lanes" });
const chosen = (page: Page) => panel(page, "Selected event").getByRole("heading");
const ticks = (page: Page) => page.getByRole("list", { name: "Time from" }).getByRole("listitem");
const tally = (page: Page) => panel(page, "Timeline").getByRole("status");

/** The point at a share of the lanes' width, in a row of the lane with this name. */
async function spot(page: Page, lane: string, row: number, share: number) {
  await lanes(page).scrollIntoViewIfNeeded();
  const title = await lanes(page).getByRole("heading", { name: lane }).boundingBox();
  if (!title) throw new Error(`${lane} is not shown`);
  return { x: title.x + share * title.width, y: title.y + title.height + 9 + 18 * row };
}

async function click(page: Page, lane: string, row: number, share: number) {
  const { x, y } = await spot(page, lane, row, share);
  await page.mouse.click(x, y);
}

/** Of the canvas at a point of the page, from 0 to 255. */
function opacity(page: Page, at: { x: number; y: number }) {
  return lanes(page)
    .locator("canvas")
    .evaluate((canvas: HTMLCanvasElement, { x, y }) => {
      const { left, top } = canvas.getBoundingClientRect();
      return canvas.getContext("2d")?.getImageData(x - left, y - top, 1, 1).data[3];
    }, at);
}

test("draws nested events and launches, and tells of the one chosen", async ({ page, server }) => {
  server.push([traced(MAIN, 1, ON_GPU)]);
  await page.goto(server.link(STEP));
  await expect(lanes(page).getByRole("heading")).toHaveText([/host main/, /GPU:0 stream 7/]);
  await expect
    .poll(async () => opacity(page, await spot(page, "main", 1, 0.35)))
    .toBeGreaterThan(80);
  await expect.poll(async () => opacity(page, await spot(page, "main", 1, 0.15))).toBe(0);
  await click(page, "main", 1, 0.35);
  await expect(panel(page, "Selected event")).toContainText(
    /^aten::addmm.*Duration200 µsStart200 µs.*Scopenet\/fcInsideaten::linearLaunchedsgemm$/,
  );
  // Half way along its arrow, where no event is.
  const [from, to] = [await spot(page, "main", 1, 0.2), await spot(page, "stream", 0, 0.5)];
  const middle = { x: (from.x + to.x) / 2, y: (from.y + to.y) / 2 };
  await expect.poll(() => opacity(page, middle)).toBeGreaterThan(80);

  await page.getByRole("button", { name: "sgemm" }).click();
  await expect(page).toHaveURL(/event=4/);
  await page.reload();
  await expect(panel(page, "Selected event")).toContainText(/^sgemm.*Launched byaten::addmm$/);
  await page.getByRole("link", { name: "Open aten::addmm" }).click();
  await expect(page.getByRole("dialog", { name: "aten::addmm" })).toBeVisible();
});

test("zooms and pans by mouse", async ({ page, server }) => {
  server.push([traced(MAIN, 1, ON_GPU)]);
  await page.goto(server.link(STEP));
  await expect(ticks(page).last()).toHaveText("900 µs");
  const start = await spot(page, "main", 0, 0.001);
  await page.mouse.move(start.x, start.y);
  await expect(page.getByRole("tooltip")).toHaveText("aten::linear\n400 µs");
  await page.keyboard.down("Control");
  await page.mouse.wheel(0, -100);
  await page.mouse.wheel(0, -100);
  await page.keyboard.up("Control");
  await expect(ticks(page).last()).toHaveText("350 µs");

  // The view is 368 us wide. This pulls it on by half of that, and chooses nothing.
  const [right, left] = [await spot(page, "main", 0, 0.75), await spot(page, "main", 0, 0.25)];
  await page.mouse.move(right.x, right.y);
  await page.mouse.down();
  await page.mouse.move(left.x, left.y, { steps: 3 });
  await page.mouse.up();
  await expect(ticks(page).first()).toHaveText("200 µs");
  await expect(chosen(page)).toBeHidden();
  await click(page, "main", 0, 0.7);
  await expect(chosen(page)).toHaveText("aten::relu");
  await page.getByRole("button", { name: "Show the whole step" }).click();
  await expect(ticks(page).last()).toHaveText("900 µs");
});

test("works by keyboard", async ({ page, server }) => {
  server.push([traced(MAIN, 1, ON_GPU)]);
  await page.goto(server.link(STEP));
  await lanes(page).focus();
  for (const [key, name] of [
    ["ArrowRight", "aten::linear"],
    ["ArrowDown", "aten::t"],
    ["ArrowRight", "aten::addmm"],
    ["ArrowUp", "aten::linear"],
    ["ArrowRight", "aten::relu"],
    ["ArrowDown", "sgemm"],
    ["ArrowRight", "clamp"],
  ] as const) {
    await page.keyboard.press(key);
    await expect(chosen(page)).toHaveText(name);
  }
  await page.keyboard.press("f");
  await expect(ticks(page).first()).toHaveText("880 µs");
  await page.keyboard.press("a");
  await expect(ticks(page).first()).toHaveText("850 µs");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("dialog", { name: "aten::relu" })).toBeVisible();
  await page.keyboard.press("Escape");
  await expect(lanes(page)).toBeFocused();
  await expect(chosen(page)).toHaveText("clamp");
});

test.describe("on a phone", () => {
  test.use({ hasTouch: true, viewport: { width: 390, height: 768 }, colorScheme: "dark" });

  test("a tap chooses, and a pinch zooms", async ({ page, server }) => {
    server.push([traced(MAIN, 1, ON_GPU)]);
    await page.goto(server.link(STEP));
    const kernel = await spot(page, "stream", 0, 0.7);
    await page.touchscreen.tap(kernel.x, kernel.y);
    await expect(chosen(page)).toHaveText("sgemm");
    expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(390);

    const browser = await page.context().newCDPSession(page);
    const still = await spot(page, "main", 1, 0.02);
    for (const [type, share] of [
      ["touchStart", 0.22],
      ["touchMove", 0.5],
      ["touchMove", 0.82],
    ] as const) {
      const touchPoints = [still, await spot(page, "main", 1, share)];
      await browser.send("Input.dispatchTouchEvent", { type, touchPoints });
    }
    await browser.send("Input.dispatchTouchEvent", { type: "touchEnd", touchPoints: [] });
    await expect(ticks(page)).toHaveText(["100 µs", "200 µs"]);
    await expect(chosen(page)).toHaveText("sgemm");
  });
});

test("searches names and scopes, and fades the rest", async ({ page, server }) => {
  server.push([traced(MAIN, 1, gpt())]);
  await page.goto(server.link(STEP));
  const optimizer = await spot(page, "main", 0, 0.995);
  const search = page.getByLabel("Search names and scopes");
  await search.fill("h/*/MLP forward");
  await expect(tally(page)).toHaveText("12 found");
  await expect.poll(() => opacity(page, optimizer)).toBeLessThan(50);
  await search.press("Enter");
  await page.getByRole("button", { name: "Next match" }).click();
  await expect(tally(page)).toHaveText("2 of 12");
  await expect(panel(page, "Selected event")).toContainText(
    "Scopegpt/h/1/mlpSourcemodel.py(20): expandInput shapes[[8, 64], [64, 256]]",
  );
  await page.getByRole("button", { name: "Previous match" }).click();
  await search.press("Shift+Enter");
  await expect(tally(page)).toHaveText("12 of 12");
  await search.fill("add_");
  await expect(tally(page)).toHaveText("1 found");
  await expect.poll(() => opacity(page, optimizer)).toBeGreaterThan(80);
});

test("shows ranks side by side, or those chosen", async ({ page, server }) => {
  const workers = ["rank,0", "rank-1"];
  server.push(workers.map((worker) => traced({ ...MAIN, worker }, 1, ON_GPU)));
  await page.goto(server.link(STEP));
  const titles = lanes(page).getByRole("heading");
  await expect(titles).toHaveText([/^rank,0 host/, /^rank,0 .*GPU/, /^rank-1 host/, /^rank-1 /]);
  await page.getByRole("switch", { name: "Flatten" }).check();
  await click(page, "rank-1 host", 0, 0.3);
  await expect(panel(page, "Selected event")).toContainText(/^aten::addmm.*Lanerank-1 host/);
  await page.getByRole("switch", { name: "rank-1" }).click();
  await page.reload();
  await expect(titles).toHaveText([/^rank,0 host/, /^rank,0 .*GPU/]);
  await page.getByRole("switch", { name: "rank-1" }).click();
  await expect(titles).toHaveCount(4);
});

test("leads from a module to its ops, and can hide Python frames", async ({ page, server }) => {
  const event = (cat: string, name: string, ts: number, dur: number) => ({
    ph: "X",
    pid: 1,
    tid: 1,
    cat,
    name,
    ts,
    dur,
  });
  const traceEvents = [
    event("python_function", "train.py(3): main", 0, 1000),
    event("python_function", "nn.Module: Linear_0", 100, 500),
    event("python_function", "linear.py(9): forward", 110, 480),
    event("cpu_op", "aten::mm", 200, 300),
    event("cpu_op", "aten::add", 800, 200),
  ];
  const data = Buffer.from(JSON.stringify({ schemaVersion: 1, traceEvents })).toString("base64");
  server.push([{ source: MAIN, step: 1, trace: { format: "TRACE_FORMAT_KINETO", data } }]);
  await page.goto(server.link({ ...STEP, search: "aten::mm" }));
  const details = panel(page, "Selected event");
  await expect(details).toContainText(/^aten::mm.*Insidelinear\.py\(9\): forward$/);
  await page.getByRole("switch", { name: "Python", exact: true }).uncheck();
  await expect(details).toContainText(/^aten::mm.*InsideLinear_0$/);
  await details.getByRole("button").click();
  await details.getByRole("link", { name: "See its ops" }).click();
  await expect(rows(page, "Ops").first()).toContainText("aten::mm");
  await expect(rows(page, "Ops").filter({ hasText: "aten::add" })).toHaveCount(0);
});

test("reaches any of 100,000 events", async ({ page, server }) => {
  const events = times(100_000, (index) => ({
    name: index === 77_777 ? "needle" : `op${index % 100}`,
    startUs: index * 10,
    us: 8,
    scope: `net/é${index % 1000}`,
  }));
  server.push([traced(MAIN, 1, events)]);
  await page.goto(server.link(STEP));
  // Polled each frame, since an assertion's retries are too far apart to time it.
  const drawn = await page.waitForFunction(
    () => document.querySelector(".axis li") && performance.now(),
  );
  console.log(
    `100,000 events were drawn ${Math.round(Number(await drawn.jsonValue()))} ms after the page was asked for`,
  );
  await expect(tally(page)).toHaveText("100,000 events in 1 lane");
  await page.getByLabel("Search names and scopes").fill("needle");
  await page.keyboard.press("Enter");
  await expect(panel(page, "Selected event")).toContainText(/Start778 ms.*Scopenet\/é777/);
  await expect(ticks(page).first()).toHaveText("777.70 ms");
});

test("saves the JSON, and hands it to Perfetto only when asked", async ({ page, server }) => {
  // It speaks Perfetto's protocol, and misses the first pings as the real page does.
  const body = `<script>let pings = 0;
    onmessage = ({ data, source }) => {
      if (data === "PING" && ++pings > 2) source.postMessage("PONG", "*");
      if (!data.perfetto) return;
      document.title = data.perfetto.title;
      document.body.textContent = new TextDecoder().decode(data.perfetto.buffer);
    };</script><body>`;
  let loads = 0;
  await page.context().route("https://ui.perfetto.dev/**", (mock) => {
    loads++;
    return mock.fulfill({ contentType: "text/html", body });
  });
  server.push([traced(MAIN, 1, ON_GPU)]);
  await page.goto(server.link(STEP));
  const [name, json] = await download(page, "JSON");
  expect(name).toBe("net-main-step-1.json");
  const { traceEvents } = JSON.parse(json.toString()) as { traceEvents: { ph: string }[] };
  expect(traceEvents.filter(({ ph }) => ph === "X")).toHaveLength(ON_GPU.length);
  expect(loads).toBe(0);

  const opened = page.waitForEvent("popup");
  await page.getByRole("button", { name: "Open in Perfetto" }).click();
  const perfetto = await opened;
  await expect(perfetto).toHaveTitle("net-main-step-1");
  expect(await perfetto.locator("body").textContent()).toBe(json.toString());

  await page.context().route("https://ui.perfetto.dev/**", (mock) => mock.fulfill({ body: "" }));
  const silent = page.waitForEvent("popup");
  await page.getByRole("button", { name: "Open in Perfetto" }).click();
  await (await silent).close();
  await expect(page.getByRole("alert")).toContainText("Perfetto did not answer");
});
