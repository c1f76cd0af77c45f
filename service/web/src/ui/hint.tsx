// One tooltip serves the page. It shows the `data-hint` of whatever is hovered or focused, and
// the long names of a focused row.
import type { ComponentChildren } from "preact";

const tip = document.createElement("div");
tip.className = "hint";
tip.role = "tooltip";
// In the top layer, so that neither a scrolling table nor a dialog covers it.
tip.popover = "manual";

/** Shows `text` below `anchor`, or above it where there is no room. */
export function showHint(text: string, anchor: { left: number; top: number; bottom: number }) {
  tip.textContent = text;
  tip.style.left = "0";
  tip.togglePopover(true);
  const { width, height } = tip.getBoundingClientRect();
  const fitsBelow = anchor.bottom + height + 12 < innerHeight;
  tip.style.left = `${Math.max(8, Math.min(anchor.left, innerWidth - width - 20))}px`;
  tip.style.top = `${fitsBelow ? anchor.bottom + 6 : anchor.top - height - 6}px`;
}

export function hideHint(): void {
  tip.togglePopover(false);
}

/** The texts that a row cuts short. Their titles serve only a mouse. */
function cutTexts(row: HTMLTableRowElement): string {
  const isCut = (part: Element) => part.scrollWidth > part.clientWidth;
  return [...row.querySelectorAll<HTMLElement>("[title]")]
    .filter((text) => [text.closest("td") ?? text, ...text.querySelectorAll("span")].some(isCut))
    .map((text) => text.textContent)
    .join("\n");
}

function follow(event: Event): void {
  const target = event.target as Element;
  const isRow = event.type === "focusin" && target instanceof HTMLTableRowElement;
  const owner = isRow ? target : target.closest<HTMLElement>("[data-hint]");
  const text = isRow ? cutTexts(target) : owner?.dataset.hint;
  if (!owner || !text) {
    hideHint();
    return;
  }
  const { left, top, bottom } = owner.getBoundingClientRect();
  const nearLeft = event instanceof PointerEvent ? Math.max(left, event.clientX - 80) : left;
  showHint(text, { left: nearLeft, top, bottom });
}

export function installHints(): void {
  document.body.append(tip);
  addEventListener("pointerover", follow);
  addEventListener("focusin", follow);
  for (const type of ["focusout", "wheel", "hashchange"]) addEventListener(type, hideHint);
  addEventListener("keydown", (event) => {
    if (event.key === "Escape") hideHint();
  });
}

export function hinted(text?: string) {
  return { "data-hint": text, "aria-description": text };
}

/** A term that explains itself. */
export function Term({ hint, children }: { hint?: string; children: ComponentChildren }) {
  if (!hint) return <span>{children}</span>;
  return (
    <span class="term" tabIndex={0} {...hinted(hint)}>
      {children}
    </span>
  );
}
