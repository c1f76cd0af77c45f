/**
 * A control may vanish when it is used, as "Try again" does. The focus then goes to the nearest
 * part of the page that remains, from which Tab goes on.
 */
export function keepFocusWithin(root: HTMLElement): void {
  // The focused element and its ancestors, which it cannot name once it is removed.
  let path: HTMLElement[] = [];
  root.addEventListener("focusin", (event) => {
    path = event.composedPath().filter((each) => each instanceof HTMLElement);
  });
  addEventListener("pointerdown", () => (path = []));
  new MutationObserver(() => {
    if (path[0]?.isConnected !== false || document.activeElement !== document.body) return;
    const nearest = path.find((each) => each.isConnected);
    if (!nearest) return;
    if (!nearest.hasAttribute("tabindex")) {
      nearest.tabIndex = -1;
      nearest.addEventListener("blur", () => nearest.removeAttribute("tabindex"), { once: true });
    }
    nearest.focus({ preventScroll: true });
  }).observe(root, { childList: true, subtree: true });
}
