import { Store, useStore } from "../data/store";

const THEME_KEY = "stepscope-theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

/** The style sheet's colours, for what is drawn on a canvas. */
function apply() {
  const root = document.documentElement;
  const name = localStorage.getItem(THEME_KEY) ?? (systemIsDark.matches ? "dark" : "light");
  root.dataset.theme = name;
  const style = getComputedStyle(root);
  const color = (variable: string) => style.getPropertyValue(`--${variable}`).trim();
  const colors = [
    ...(["text", "muted", "line", "panel", "raised", "bad"] as const),
    ...(["blue", "orange", "violet", "green", "rose", "grey"] as const),
  ];
  return {
    dark: name === "dark",
    font: style.fontFamily,
    ...(Object.fromEntries(colors.map((each) => [each, color(each)])) as Record<
      (typeof colors)[number],
      string
    >),
  };
}

export type Theme = ReturnType<typeof apply>;
export type Hue = "blue" | "orange" | "violet" | "green" | "rose" | "grey";

/** For colours that are the same for equal names. */
export function hashOf(name: string): number {
  let hash = 0;
  for (let i = 0; i < name.length; i++) hash = (hash * 31 + name.charCodeAt(i)) % 65_521;
  return hash;
}

const theme = new Store(apply());
systemIsDark.addEventListener("change", () => theme.set(apply()));

export function useTheme(): Theme {
  return useStore(theme);
}

/** Choosing the system's theme goes back to following the system. */
export function toggleTheme(): void {
  const dark = !theme.value.dark;
  if (dark === systemIsDark.matches) localStorage.removeItem(THEME_KEY);
  else localStorage.setItem(THEME_KEY, dark ? "dark" : "light");
  theme.set(apply());
}
