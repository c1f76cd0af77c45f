import { download, expect, openView, panel, point, rows, test, VIEWS } from "./fixtures";
import { COSTS, step, times } from "./jobs";

// HTML, ECharts' rich text and templates, a URL's punctuation, and a key that every object has.
for (const name of ["<img src=x onerror=alert(1)>", "{a|b} {c}&run=#%zz", "__proto__"]) {
  test(`${name} is only text`, async ({ page, server }) => {
    const ops = (us: number) => [{ name, type: name, kernel: name, us, more: COSTS }];
    const run = (run: string, minutes: number, us: number) =>
      [name, "b", "c", "d"].flatMap((worker) => {
        const source = { model: name, run, worker, labels: { [name]: name } };
        return times(minutes, (minute) => step(source, minute, ops(worker === name ? 2 * us : us)));
      });
    server.push([...run("before", 5, 300), ...run(name, 6, 400)]);
    const injected = page.locator("img:not(.brand > img), [onerror]");

    await page.goto(server.url);
    await rows(page, "Runs").getByRole("link", { name }).click();
    await expect(page).toHaveTitle(`Overview · ${name} · ${name} · Stepscope`);
    await expect(panel(page, "Findings")).toContainText(name);
    for (const view of VIEWS) {
      await openView(page, view);
      await expect(page.locator("main")).toContainText(name);
      await expect(page.getByRole("alert")).toHaveCount(0);
      await expect(injected).toHaveCount(0);
    }

    // The one op lies at 20 FLOPs a byte and 8 GFLOP/s, on axes from 1 to 100 and 1 to 10,000.
    await openView(page, "Roofline");
    const plot = panel(page, "Roofline").getByRole("img");
    const { width = 0, height = 0 } = (await plot.boundingBox()) ?? {};
    const x = 96 + ((width - 120) * Math.log10(20)) / 2;
    const y = height - 44 - ((height - 56) * Math.log10(8)) / 4;
    await point(plot, x / width, y / height);
    await expect(page.locator(".chart-tip strong")).toHaveText(name);
    await expect(injected).toHaveCount(0);
    await page.mouse.down();
    await page.mouse.up();
    await expect(rows(page, "Ops with FLOP figures")).toBeFocused();
    await page.keyboard.press("Enter");
    await expect(page.getByRole("dialog").getByRole("heading", { level: 1 })).toHaveText(name);
    await expect(rows(page, "Kernels")).toContainText([name]);
    await page.getByRole("button", { name: "Close" }).click();

    await openView(page, "Workers");
    await point(page.getByRole("img", { name: "Heat map" }), 0.5, 0.1);
    await expect(page.getByRole("tooltip")).toContainText(name);
    await expect(injected).toHaveCount(0);

    await openView(page, "Step");
    await panel(page, "Timeline").getByRole("switch", { name: "b", exact: true }).click();
    await expect(page.getByRole("application").getByRole("heading")).toHaveCount(3);
    await page.getByLabel("Search names and scopes").fill(name);
    await page.keyboard.press("Enter");
    await expect(panel(page, "Selected event").getByRole("heading")).toHaveText(name);
    await expect(injected).toHaveCount(0);

    await openView(page, "Ops");
    await page.getByLabel("Search names").fill(name);
    await expect(rows(page, "Ops").locator(".name")).toHaveText([name]);
    expect((await download(page, "CSV"))[1].toString()).toContain(name);
  });
}
