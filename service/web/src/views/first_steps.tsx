import { useRef, useState } from "preact/hooks";

import { Panel } from "../ui/panel";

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
      <Panel title="Nothing has been pushed yet">
        <p class="muted">Runs appear here as soon as their first step arrives.</p>
        {SNIPPETS.map((snippet) => (
          <Snippet key={snippet.title} {...snippet} />
        ))}
        <p class="muted">
          Clients push to <code>127.0.0.1:7420</code>. For a server elsewhere, set{" "}
          <code>STEPSCOPE_SERVER</code> to its gRPC address, and <code>STEPSCOPE_TOKEN</code> if it
          needs one.
        </p>
      </Panel>
    </div>
  );
}
