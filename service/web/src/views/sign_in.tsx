import { useEffect, useRef } from "preact/hooks";

import { signIn } from "../data/api";

export function SignIn({ refused }: { refused: boolean }) {
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => input.current?.focus(), []);
  return (
    <main>
      <form
        class="panel sign-in"
        onSubmit={(event) => {
          event.preventDefault();
          signIn(input.current?.value.trim() ?? "");
        }}
      >
        <h1 class="brand">
          <img src="icon.svg" alt="" width={20} height={20} />
          Stepscope
        </h1>
        <p class="muted">This server needs a token. It is kept until you close this tab.</p>
        {refused && (
          <p class="error" role="alert">
            The server did not accept that token.
          </p>
        )}
        <input
          ref={input}
          type="password"
          aria-label="Token"
          placeholder="Token"
          autocomplete="off"
          required
          pattern="\s*[!-~]+\s*"
          title="A token has only ASCII letters, digits and punctuation."
        />
        <button class="primary">Sign in</button>
      </form>
    </main>
  );
}
