import { useRef, useState } from "preact/hooks";

import { hasToken } from "../data/api";
import { Panel } from "../ui/panel";
import { prose } from "../ui/prose";

const SNIPPETS = [
  {
    title: "Install the client, from Stepscope's repository",
    code: "pip install ./client/python",
  },
  {
    title: "Add it to a PyTorch, TensorFlow or JAX loop",
    code: `import stepscope

profiler = stepscope.Profiler("my-model")
for batch in loader:
    with profiler.step():
        train(batch)`,
  },
  {
    title: "Or to Keras",
    code: `import stepscope.keras

model.fit(data, callbacks=[stepscope.keras.Callback("my-model")])`,
  },
  {
    title: "Or push traces that you have, such as a TensorBoard folder",
    code: "stepscope push --model my-model logs",
  },
];

function Snippet({ title, code }: { title: string; code: string }) {
  const block = useRef<HTMLPreElement>(null);
  const [copied, setCopied] = useState(false);
  const copy = () => {
    if (block.current) getSelection()?.selectAllChildren(block.current);
    // A page served over plain HTTP has no clipboard, and the selection must do.
    if (isSecureContext) void navigator.clipboard.writeText(code).then(() => setCopied(true));
  };
  return (
    <div class="snippet">
      <h3>{title}</h3>
      <button onClick={copy}>{copied ? "Copied" : isSecureContext ? "Copy" : "Select"}</button>
      <pre ref={block}>{code}</pre>
    </div>
  );
}

export function FirstSteps() {
  return (
    <div class="first-steps">
      <Panel title={hasToken() ? "This token sees no models" : "Nothing has been pushed yet"}>
        <p class="muted">
          {hasToken() && "Either nothing has been pushed, or the token is for other models. "}
          Runs appear here as soon as they start.
        </p>
        {SNIPPETS.map((snippet) => (
          <Snippet key={snippet.title} {...snippet} />
        ))}
        <p class="muted">
          Set <code>STEPSCOPE_SERVER</code> to this server's gRPC address, unless that is the
          default and on the job's own machine. It is the server's <code>--listen</code>, and the{" "}
          <code>address</code> that it logs when it starts.
          {hasToken() && prose(" Set `STEPSCOPE_TOKEN` to a token with the scope `push`.")}
        </p>
      </Panel>
    </div>
  );
}
