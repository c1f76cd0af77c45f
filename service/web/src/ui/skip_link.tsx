/** The page's first tab stop. It passes the controls by, to the first row of a table. */
export function SkipLink() {
  const skip = () => {
    const row = document.querySelector<HTMLElement>("main tr[tabindex='0']");
    (row ?? document.querySelector("main"))?.focus();
  };
  return (
    <button class="skip" onClick={skip}>
      Skip to the content
    </button>
  );
}
