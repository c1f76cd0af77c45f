// Moving about loses nothing, and Back does not undo what the user has put away.
import { drag, expect, openView, panel, rows, stat, test } from "./fixtures";
import { fleet, job } from "./jobs";

const OPS = { model: "net", run: "main", view: "ops" };

test("a search outlasts a change of view or of run", async ({ page, server }) => {
  server.push([...job("main", 2), ...job("other", 2, () => 600)]);
  await page.goto(server.link(OPS));
  await page.getByLabel("Search names").fill(" dense ");
  await expect(rows(page, "Ops")).toHaveText([/dense.*400 µs/]);
  await openView(page, "Workers");
  await expect(rows(page, "Workers")).toHaveCount(1);
  await openView(page, "Ops");
  await expect(rows(page, "Ops")).toHaveCount(1);
  await page.getByLabel("Run", { exact: true }).selectOption("other");
  await expect(rows(page, "Ops")).toHaveText([/dense.*600 µs/]);
  await openView(page, "Flame graph");
  await expect(page.getByLabel("Highlight names")).toHaveValue(" dense ");
});

test("a search that is not yet in the URL does not undo a link", async ({ page, server }) => {
  server.push(job("main", 2));
  // A busy browser may run the search's timer before it tells the page of the link.
  await page.addInitScript(() =>
    addEventListener("hashchange", (event) => event.stopImmediatePropagation()),
  );
  await page.goto(server.link(OPS));
  await page.getByRole("link", { name: "loss" }).click();
  await page.getByLabel("Search names").fill("loss");
  await expect(page).toHaveURL(/search=loss/);
  await expect(page.getByRole("dialog", { name: "loss" })).toBeVisible();
});

test("Compare keeps its base while another view is open", async ({ page, server }) => {
  server.push([...job("a", 3), ...job("b", 4, () => 500), ...job("c", 5, () => 600)]);
  await page.goto(server.link({ model: "net", run: "c", base: "a", view: "compare" }));
  await openView(page, "Overview");
  await openView(page, "Compare");
  await expect(stat(page, "Step time")).toHaveText("+20.0%");
});

test("Back closes an open op, and opens none that was closed", async ({ page, server }) => {
  server.push(job("main", 10));
  await page.goto(server.link({ model: "net", run: "main" }));
  await openView(page, "Ops");
  const drawer = page.getByRole("dialog");
  await rows(page, "Ops").first().click();
  await expect(drawer).toBeVisible();
  await page.goBack();
  await expect(drawer).toHaveCount(0);
  for (const index of [0, 1]) {
    await rows(page, "Ops").nth(index).click();
    await page.getByRole("button", { name: "Close" }).click();
    await expect(page).not.toHaveURL(/op=/);
  }
  await page.goBack();
  await expect(page).toHaveTitle(/^Overview/);

  // A range that is set in the op stays when it closes.
  await openView(page, "Ops");
  await rows(page, "Ops").first().click();
  await drag(panel(page, "History").getByRole("img"), 0.4, 0.8);
  await page.keyboard.press("Escape");
  await expect(page).not.toHaveURL(/op=/);
  await expect(page).toHaveURL(/from=/);
  await page.goBack();
  await expect(page).not.toHaveURL(/from=|op=/);
  await expect(page).toHaveTitle(/^Ops/);
});

test("a double click opens an op, and leaves it open", async ({ page, server }) => {
  server.push(job("main", 2));
  await page.goto(server.link(OPS));
  await page.getByRole("link", { name: "loss" }).dblclick({ delay: 80, position: { x: 9, y: 9 } });
  await expect(stat(page.getByRole("dialog"), "Self/step")).toHaveText("150 µs");
  await page.mouse.click(20, 400);
  await expect(page.getByRole("dialog")).toHaveCount(0);
});

test("a straggler's op opens on that worker", async ({ page, server }) => {
  server.push(fleet(8, 10, 5));
  for (const view of ["overview", "workers"]) {
    await page.goto(server.link({ model: "net", run: "fleet", view }));
    await page
      .locator("li", { hasText: "Straggler" })
      .getByRole("link", { name: "forward" })
      .click();
    const drawer = page.getByRole("dialog");
    await expect(drawer).toContainText("on worker w5");
    await expect(stat(drawer, "Self/step")).toHaveText("1.50 ms");
    await page.keyboard.press("Escape");
    await expect(page).not.toHaveURL(/w5/);
  }
});
