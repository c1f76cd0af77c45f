import { expect, rows, stat, test } from "./fixtures";
import { fleet, job } from "./jobs";

test("clearing a filter leaves the focus beside it", async ({ page, server }) => {
  server.push(fleet(2, 2, 0));
  await page.goto(server.link({ model: "net", run: "fleet", worker: "w0" }));
  await page.getByRole("button", { name: "Clear the worker filter" }).press("Enter");
  await expect(page.locator(".bar .tools")).toBeFocused();
  await page.keyboard.press("Tab");
  await expect(page.getByRole("switch", { name: "Skip warm-up" })).toBeFocused();
});

test("choosing the run to compare keeps the focus", async ({ page, server }) => {
  server.push([...job("a", 3), ...job("b", 3, () => 500), ...job("c", 3, () => 600)]);
  await page.goto(server.link({ model: "net", run: "b", base: "a", view: "compare" }));
  await expect(stat(page, "Step time")).toHaveText("+10.0%");
  const choice = page.getByLabel("New run", { exact: true });
  await choice.focus();
  await choice.selectOption("c");
  await expect(stat(page, "Step time")).toHaveText("+20.0%");
  await expect(choice).toBeFocused();
});

test("zooming from the last row keeps the focus in the table", async ({ page, server }) => {
  const record = (node_name: string, us: number) => ({
    node_name,
    all_start_micros: 1,
    all_end_rel_micros: us,
  });
  const node_stats = [record("big", 9), record("small/only", 1)];
  const step_stats = { dev_stats: [{ device: "/cpu:0", node_stats }] };
  server.push([{ source: { model: "net" }, step_stats }]);
  await page.goto(server.link({ model: "net", view: "flame" }));
  await rows(page, "Scopes").nth(1).press("Enter");
  await expect(rows(page, "Scopes")).toHaveText([/only/]);
  await expect(page.getByRole("table", { name: "Scopes" }).locator(":focus")).toHaveCount(1);
});
