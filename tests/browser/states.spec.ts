import { gunzipSync } from "node:zlib";

import { download, expect, openView, panel, rows, settled, stat, test, VIEWS } from "./fixtures";
import { job, START_MS, step, times } from "./jobs";
import { Nginx } from "./nginx";
import { Server } from "./server";

test("with no data it gives the lines to paste, until a push arrives", async ({ page, server }) => {
  await page.goto(server.url);
  const address = server.grpcAddress.replace("127.0.0.1", new URL(server.url).hostname);
  await expect(page.locator("pre").first()).toHaveText(
    `stepscope run --server ${address} python train.py`,
  );
  await expect(page.getByText(`stepscope.Profiler("my-model", server="${address}")`)).toBeVisible();
  await expect(page.locator("main")).not.toContainText("7420");
  server.push(job("main", 1));
  await expect(page.getByRole("link", { name: "main" })).toBeVisible();
});

test("refreshes while live, and otherwise when asked", async ({ page, server }) => {
  await page.clock.install();
  server.push(job("main", 2));
  await page.goto(server.link({ model: "net" }));
  await expect(stat(page, "Traced steps")).toHaveText("2");
  server.push(job("main", 1));
  await page.clock.fastForward("10:00");
  await expect(stat(page, "Traced steps")).toHaveText("3");

  await page.getByRole("switch", { name: "Live" }).uncheck();
  let requests = 0;
  page.on("request", () => requests++);
  await page.clock.runFor("01:00");
  server.push(job("main", 1));
  await expect(stat(page, "Traced steps")).toHaveText("3");
  // At most the second halves of queries that were under way.
  expect(requests).toBeLessThan(3);
  await page.getByRole("button", { name: "Refresh now" }).click();
  await expect(stat(page, "Traced steps")).toHaveText("4");
});

test("says that it is loading", async ({ page, server }) => {
  server.push(job("main", 1));
  const { promise: released, resolve: release } = Promise.withResolvers<null>();
  await page.route("**/GetOpTable", (held) => released.then(() => held.continue()));
  await page.goto(server.link({ model: "net", run: "main", view: "ops" }));
  await expect(page.getByRole("status")).toHaveText("Loading…");
  release(null);
  await expect(rows(page, "Ops")).toHaveCount(5);
});

test("every view bears a run with only timings, and an empty range", async ({ page, server }) => {
  const timings = { steps: [1, 2, 3].map((step) => ({ step, duration_us: 2000 })) };
  server.push([{ source: { model: "net", run: "timed" }, timings }, ...job("main", 3)]);
  for (const [scope, stepTime] of [
    [{ run: "timed" }, "2.00 ms"],
    [{ run: "main", since: "15m" }, "–"],
  ] as const) {
    await page.goto(server.link({ model: "net", ...scope }));
    await expect(stat(page, "Step time")).toHaveText(stepTime);
    for (const view of VIEWS) {
      await openView(page, view);
      await expect(page.getByRole("alert")).toHaveCount(0);
      await expect(page.locator("main")).not.toContainText(/NaN|undefined|Infinity/);
      // Step has all kept steps, whatever the range.
      if (view === "Step" && "since" in scope)
        await expect(stat(page, "Trace")).toHaveText("1.00 ms");
      else if (view !== "Workers") await expect(page.locator(".empty").first()).toBeVisible();
    }
  }
});

test("advises on memory only if there are steps without any", async ({ page, server }) => {
  const record = { node_name: "add", all_start_micros: 1, all_end_rel_micros: 5 };
  const step_stats = { dev_stats: [{ device: "/cpu:0", node_stats: [record] }] };
  server.push([{ source: { model: "net", run: "bare" }, step_stats }, ...job("main", 3)]);
  await page.goto(server.link({ model: "net", run: "main", view: "memory", since: "15m" }));
  await expect(page.getByText("Widen the range")).toBeVisible();
  await expect(page.locator("main")).not.toContainText("profile_memory");
  await page.getByLabel("Run", { exact: true }).selectOption("bare");
  await expect(page.getByText("set profile_memory=True")).toBeVisible();
});

test("no badge calls a run with gaps idle, as if it had stopped", async ({ page, server }) => {
  server.push(
    times(5, (minute) =>
      step({ model: "net", run: "main" }, minute, [{ name: "op", us: 500 }], 500),
    ),
  );
  await page.goto(server.url);
  await expect(rows(page, "Runs").locator(".badge")).toHaveText("Gaps between ops");
});

test("a run with several findings shows its worst, on a phone too", async ({ page, server }) => {
  // Steps of 1 s, which from the 100th on follow 2 s of other work.
  let endMs = START_MS;
  const steps = times(200, (number) => {
    const ms = number < 100 ? 0 : 2000;
    const time = new Date((endMs += 1000 + ms));
    return { step: number, duration_us: 1000 * (1000 + ms), between_steps_us: 1000 * ms, time };
  });
  server.push([{ source: { model: "net", run: "main" }, timings: { steps } }]);
  await page.setViewportSize({ width: 390, height: 768 });
  await page.goto(server.url);
  const badges = rows(page, "Runs").locator(".badge.warn");
  await expect(badges).toHaveText(["Slowdown", "+1"]);
  await expect(badges.first()).toBeInViewport({ ratio: 1 });
  const cell = badges.first().locator("..");
  expect(await cell.evaluate((td) => td.scrollWidth - td.clientWidth)).toBe(0);
});

test("follows the system's theme, and remembers another", async ({ page, server }) => {
  await page.emulateMedia({ colorScheme: "dark" });
  await page.goto(server.url);
  await expect(page.locator("html")).toHaveCSS("color-scheme", "dark");
  await page.getByRole("button", { name: "light and dark" }).click();
  await page.reload();
  await expect(page.locator("html")).toHaveCSS("color-scheme", "light");
});

test("serves the bundled libraries' licences", async ({ page, server }) => {
  await page.goto(server.url);
  const path = await page.getByRole("link", { name: "Third-party licences" }).getAttribute("href");
  const notices = await page.evaluate(async (url) => (await fetch(url)).text(), path ?? "");
  expect(notices).toMatch(/echarts [\d.]+: NOTICE[^]*preact [\d.]+: LICENSE/);
});

test.describe("when requests fail", () => {
  test.use({ expectedErrors: /^Failed to load resource/ });

  test("gives the server's reason", async ({ page, server }) => {
    server.push(job("main", 1));
    await page.goto(server.link({ model: "nett" }));
    await expect(page.getByRole("alert")).toContainText(/"nett".*net/);
    await page.goto(server.link({ model: "net", view: "ops", regex: "on", search: "(" }));
    await expect(page.getByRole("alert")).toContainText("missing )");
    await page.getByLabel("Search names").fill("(loss)$");
    await expect(rows(page, "Ops")).toHaveCount(1);
    await expect(page.getByRole("alert")).toHaveCount(0);
  });

  test("keeps the last figures, and says so", async ({ page, server }) => {
    server.push(job("main", 1));
    await page.goto(server.link({ model: "net", view: "ops" }));
    await expect(rows(page, "Ops")).toHaveCount(5);
    await server.stop();
    await expect(page.getByRole("alert")).toContainText(/cannot be reached.*last figures/);
    await expect(rows(page, "Ops")).toHaveCount(5);
  });

  test("tells a stall once, and is live again soon after it", async ({ page, server }) => {
    await page.clock.install();
    server.push(job("main", 2));
    await page.goto(server.link({ model: "net", run: "main" }));
    await settled(page);
    await expect(stat(page, "Traced steps")).toHaveText("2");
    const thaw = server.freeze();
    const alert = page.getByRole("alert");
    await page.clock.runFor("20");
    await expect(alert).toContainText(/not answered since.*last figures/);
    await page.clock.runFor("01:00");
    await expect(alert).toContainText("does not answer");
    // Long enough that ten times as long a rest would outlast the test.
    await page.clock.runFor("40");
    thaw();
    await expect(alert).toHaveCount(0);
    server.push(job("main", 1));
    await page.clock.runFor("31");
    await expect(stat(page, "Traced steps")).toHaveText("3");
  });

  test("gives a reason that all panels share once", async ({ page, server }) => {
    server.push(job("main", 1));
    await page.goto(server.link({ model: "nett", run: "main" }));
    await settled(page);
    await expect(page.getByRole("alert")).toContainText(/"nett".*net/);
  });

  test("behind a plain nginx, names the two settings that mend it", async ({ page, server }) => {
    const plain = await Nginx.start(server.ownUrl);
    let named: string[];
    try {
      await page.goto(plain.url);
      await expect(page.getByRole("alert")).toContainText("--http-hosts");
      named = await page.getByRole("alert").locator("code").allTextContents();
    } finally {
      await plain.stop();
    }
    const [settings, flags = ""] = named;
    const mended = await Server.start(...flags.split(" "));
    const proxy = await Nginx.start(mended.ownUrl, { settings });
    try {
      mended.push(job("main", 2));
      await page.goto(proxy.url);
      await page.getByRole("link", { name: "main" }).click();
      await openView(page, "Ops");
      expect((await download(page, "CSV"))[1].toString()).toContain("decoder/MatMul");
    } finally {
      await proxy.stop();
      await mended.stop();
    }
  });

  test("does not tell a token for other models that there are none", async ({ page }, info) => {
    const [guarded, token] = await Server.guarded(info.outputPath("tokens"), "read", "other");
    try {
      await page.goto(guarded.url);
      await page.getByLabel("Token").fill(token);
      await page.keyboard.press("Enter");
      await expect(panel(page, "This token sees no models")).toContainText("for other models");
    } finally {
      await guarded.stop();
    }
  });

  test("asks for a token, and sends it only as a header", async ({ page }, info) => {
    const [guarded, token] = await Server.guarded(info.outputPath("tokens"), "push,read");
    try {
      guarded.push(job("main", 2), token);
      const urls: string[] = [];
      page.on("request", (each) => urls.push(each.url(), page.url()));
      await page.goto(guarded.link({ model: "net", run: "main", view: "ops" }));
      await page.getByLabel("Token").fill("wrong");
      await page.keyboard.press("Enter");
      await expect(page.getByRole("alert")).toContainText("did not accept");
      await page.getByLabel("Token").fill(` ${token} `);
      await page.keyboard.press("Enter");
      await expect(rows(page, "Ops")).toHaveCount(5);

      await page.reload();
      expect((await download(page, "CSV"))[1].toString()).toContain("decoder/MatMul");
      await openView(page, "Flame graph");
      expect(gunzipSync((await download(page, "pprof"))[1]).toString()).toContain("decoder");
      expect(urls.join()).not.toContain(token);
      expect(await page.evaluate(() => JSON.stringify(localStorage) + document.cookie)).toBe("{}");

      await page.getByRole("button", { name: "Sign out" }).click();
      await page.reload();
      await expect(page.getByLabel("Token")).toBeVisible();
    } finally {
      await guarded.stop();
    }
  });
});
