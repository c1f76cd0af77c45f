// Also leaves a screenshot of every view in test-results/.
import { expect, openView, panel, rows, settled, test, VIEWS } from "./fixtures";
import { Server } from "./server";

let demo: Server;
test.beforeAll(async () => (demo = await Server.demo()));
test.afterAll(() => demo.stop());

for (const [width, colorScheme] of [
  [1366, "light"],
  [390, "dark"],
] as const) {
  test(`the demo fills every view, ${width} pixels wide`, async ({ page }, info) => {
    const check = async (name: string) => {
      await settled(page);
      await page.screenshot({ path: info.outputPath(`${name}.png`), fullPage: true });
      await expect(page.locator(".empty, [role=alert]")).toHaveCount(0);
      expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(width);
    };
    await page.setViewportSize({ width, height: 768 });
    await page.emulateMedia({ colorScheme });
    await page.goto(demo.url);
    await check("Home");
    await page.getByRole("link", { name: "staged-regression" }).click();
    await expect(page.getByRole("list", { name: "Labels" })).toContainText("staged");
    for (const view of VIEWS) {
      await openView(page, view);
      await check(view);
    }
    await expect(rows(page, "Changes").first()).toContainText(/layer_3\/ffn.*slower/);
    await rows(page, "Changes").first().getByRole("link").click();
    await expect(page.getByRole("dialog")).toBeVisible();
    await check("Op");
    await page.goto(demo.link({ model: "convnet", view: "workers" }));
    await expect(page.getByRole("link", { name: /a straggler/ })).toHaveText(["worker-11"]);
    await check("Straggler");

    await page.goto(demo.link({ model: "gpt" }));
    await panel(page, "Findings")
      .locator("li", { hasText: "Slowdown" })
      .getByText("See step")
      .click();
    await expect(panel(page, "Selected event")).toContainText("Scopetransformer/h/2/mlp");
    await check("Timeline");
  });
}
