import { call } from "../data/api";
import { useQuery } from "../data/query";

const DEFAULT_ADDRESS = "127.0.0.1:7420";

/** The address of the gRPC port, unless it is the one that clients assume. */
export function unusualAddress(grpcPort: number): string | undefined {
  const host = location.hostname === "localhost" ? "127.0.0.1" : location.hostname;
  const address = `${host}:${grpcPort}`;
  return address === DEFAULT_ADDRESS ? undefined : address;
}

/** What leads a command to this server. Behind a proxy, only the reader knows that. */
function useConnection(): { flags: string; isBehindProxy: boolean } {
  const { data } = useQuery([], (signal) => call("getServer", {}, signal), false);
  const isSecure = location.protocol === "https:";
  if (data?.http_port !== Number(location.port || (isSecure ? 443 : 80)))
    return { flags: "", isBehindProxy: data !== undefined };
  const address = unusualAddress(data.grpc_port);
  const flags = (address ? ` --server ${address}` : "") + (isSecure ? " --tls" : "");
  return { flags, isBehindProxy: false };
}

/** A command that the server suggests. */
export function Command({ words }: { words: string }) {
  return <code>{`stepscope${useConnection().flags} ${words}`}</code>;
}

/** What the reader must add to any commands in `sentences`. */
export function CommandNeeds({ sentences }: { sentences: string[] }) {
  const { isBehindProxy } = useConnection();
  if (!isBehindProxy || !sentences.some((each) => each.includes("`stepscope "))) return null;
  return (
    <p class="muted">
      This page is behind a proxy. For the commands, set <code>STEPSCOPE_SERVER</code> to the
      address that jobs push to.
    </p>
  );
}
