import { useRef, useState } from "preact/hooks";

import { call, hasToken } from "../data/api";
import { useQuery } from "../data/query";
import { unusualAddress } from "../ui/command";
import { Answer, Panel } from "../ui/panel";
import { prose } from "../ui/prose";

function snippetsFor(address?: string) {
  const flag = address ? ` --server ${address}` : "";
  const argument = address ? `, server="${address}"` : "";
  return [
    {
      title: "Run a PyTorch or Keras job as it is",
      code: `stepscope run${flag} python train.py`,
    },
    {
      title: "Or mark the steps yourself, as in JAX or TensorFlow",
      code: `import stepscope

profiler = stepscope.Profiler("my-model"${argument})
for batch in loader:
    with profiler.step():
        train(batch)`,
    },
    {
      title: "Or push traces that you have, such as a TensorBoard folder",
      code: `stepscope push${flag} --model my-model logs`,
    },
  ];
}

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

function Steps({ port }: { port: number }) {
  return (
    <>
      {snippetsFor(unusualAddress(port)).map((snippet) => (
        <Snippet key={snippet.code} {...snippet} />
      ))}
      <p class="muted">
        {prose("`stepscope` comes with the wheel that `tools/bazel build //deploy:wheel` makes. ")}
        This server takes pushes on port {port}. Behind a proxy or in a container, jobs may reach it
        at another address.
        {hasToken() && prose(" Set `STEPSCOPE_TOKEN` to a token with the scope `push`.")}
        {location.protocol === "https:" && prose(" If that port has TLS, set `STEPSCOPE_TLS=1`.")}
      </p>
    </>
  );
}

export function FirstSteps() {
  const server = useQuery([], (signal) => call("getServer", {}, signal), false);
  return (
    <div class="first-steps">
      <Panel title={hasToken() ? "This token sees no models" : "Nothing has been pushed yet"}>
        <p class="muted">
          {hasToken() && "Either nothing has been pushed, or the token is for other models. "}
          Runs appear here as soon as they start.
        </p>
        <Answer query={server} heightPx={320}>
          {({ grpc_port }) => <Steps port={grpc_port} />}
        </Answer>
      </Panel>
    </div>
  );
}
