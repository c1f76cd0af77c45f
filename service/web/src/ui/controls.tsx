import { useEffect, useRef, useState } from "preact/hooks";

import { messageOf } from "../data/query";
import { type Setting, useSetting } from "../data/route";
import { hinted } from "./hint";
import { Name, Neighbours } from "./name";

interface ChoiceProps {
  label: string;
  value?: string;
  /** Values and their titles. The value "" stands for the default, which stays out of the URL. */
  options: [string, string][];
  onChange: (value: string) => void;
}

/** The option with this value, or else the first. */
export function chosen<T extends [string, ...unknown[]]>(options: T[], value = ""): T {
  return (options.find(([each]) => each === value) ?? options[0]) as T;
}

export function Segments({ label, value = "", options, onChange }: ChoiceProps) {
  return (
    <div class="segments" role="group" aria-label={label}>
      {options.map(([each, title]) => (
        <button key={each} aria-pressed={each === value} onClick={() => onChange(each)}>
          {title}
        </button>
      ))}
    </div>
  );
}

export function Select({ label, value = "", options, onChange }: ChoiceProps) {
  const known = options.find(([each]) => each === value);
  const shown = known?.[1] ?? value;
  return (
    <label class="select">
      <span>{label}</span>
      <Neighbours names={options.map(([, title]) => title)}>
        <Name name={shown} />
      </Neighbours>
      <Icon name="down" />
      <select
        aria-label={label}
        title={shown}
        value={value}
        onChange={(event) => onChange(event.currentTarget.value)}
      >
        {!known && <option value={value}>{value}</option>}
        {options.map(([each, title]) => (
          <option key={each} value={each}>
            {title}
          </option>
        ))}
      </select>
    </label>
  );
}

interface SwitchProps {
  label: string;
  hint?: string;
  on: boolean;
  disabled?: boolean;
  onChange: (on: boolean) => void;
}

export function Switch({ label, hint, on, disabled, onChange }: SwitchProps) {
  return (
    <label class="switch" data-hint={hint}>
      <input
        type="checkbox"
        role="switch"
        aria-description={hint}
        checked={on}
        disabled={disabled}
        onChange={(event) => onChange(event.currentTarget.checked)}
      />
      {label}
    </label>
  );
}

interface SearchBoxProps {
  label: string;
  value: string;
  onInput: (value: string) => void;
  /** `back` is whether Shift was held. */
  onEnter?: (back: boolean) => void;
}

/** The key / focuses the first on the page. */
export function SearchBox({ label, value, onInput, onEnter }: SearchBoxProps) {
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => {
    const focus = (event: KeyboardEvent) => {
      if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
      if (input.current !== document.querySelector("input[type=search]")) return;
      event.preventDefault();
      input.current?.select();
    };
    addEventListener("keydown", focus);
    return () => removeEventListener("keydown", focus);
  }, []);
  return (
    <input
      ref={input}
      type="search"
      aria-label={label}
      aria-keyshortcuts="/"
      placeholder={`${label}  /`}
      spellcheck={false}
      value={value}
      onInput={(event) => onInput(event.currentTarget.value)}
      onKeyDown={(event) => {
        if (event.key === "Enter") onEnter?.(event.shiftKey);
      }}
    />
  );
}

/** Whether one of `texts` holds what was typed, in any case. */
export function matches(search: string | undefined, ...texts: string[]): boolean {
  const wanted = search?.trim().toLowerCase() ?? "";
  return texts.some((text) => text.toLowerCase().includes(wanted));
}

/** Edits a setting of the URL. */
export function Search({ label, setting = "search" }: { label: string; setting?: Setting }) {
  const [text, setText] = useSetting(setting);
  return <SearchBox label={label} value={text} onInput={setText} />;
}

interface DownloadProps {
  label: string;
  hint: string;
  icon?: keyof typeof ICONS;
  start: () => Promise<void> | void;
}

export function Download({ label, hint, icon = "download", start }: DownloadProps) {
  const [{ busy, error }, setState] = useState<{ busy?: boolean; error?: string }>({});
  const run = () => {
    if (busy) return;
    setState({ busy: true });
    Promise.resolve(start()).then(
      () => setState({}),
      (cause: unknown) => setState({ error: messageOf(cause) }),
    );
  };
  return (
    <>
      <button aria-busy={busy} onClick={run} {...hinted(hint)}>
        <Icon name={icon} /> {label}
      </button>
      {error && (
        <span class="bad" role="alert">
          {error}
        </span>
      )}
    </>
  );
}

const ICONS = {
  clock: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2zM8 5v3l2 2",
  close: "M4 4l8 8M12 4l-8 8",
  down: "M4 6l4 4 4-4",
  download: "M8 2v8M5 7l3 3 3-3M3 13h10",
  fit: "M2 3v10M14 3v10M4.5 8h7M6.5 6l-2 2 2 2M9.5 6l2 2-2 2",
  minus: "M3 8h10",
  next: "M6 3l5 5-5 5",
  open: "M7 3H3v10h10V9M10 2h4v4M14 2L8 8",
  plus: "M3 8h10M8 3v10",
  previous: "M10 3L5 8l5 5",
  refresh: "M13.5 8a5.5 5.5 0 1 1-1.8-4.1L13.5 5.5M13.5 2v3.5H10",
  theme: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2zv12M10 3v10M12 4v8",
};

export function Icon({ name }: { name: keyof typeof ICONS }) {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={ICONS[name]} />
    </svg>
  );
}

interface IconButtonProps {
  icon: keyof typeof ICONS;
  label: string;
  onClick: () => void;
}

export function IconButton({ icon, label, onClick }: IconButtonProps) {
  return (
    <button class="plain" aria-label={label} title={label} onClick={onClick}>
      <Icon name={icon} />
    </button>
  );
}
