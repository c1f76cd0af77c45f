import { call } from "../data/api";
import { useQuery } from "../data/query";

const DEFAULT_ADDRESS = "127.0.0.1:7420";

/** The address of the gRPC port, unless it is the one that clients assume. */
export function unusualAddress(grpcPort: number): string | undefined {
  const host = location.hostname === "localhost" ? "127.0.0.1" : location.hostname;
  const address = `${host}:${grpcPort}`;
  return address === DEFAULT_ADDRESS ? undefined : address;
}

/** A command that the server suggests. Behind a proxy, only its reader knows the address. */
export function Command({ words }: { words: string }) {
  const { data } = useQuery([], (signal) => call("getServer", {}, signal), false);
  const address =
    data && String(data.http_port) === location.port && unusualAddress(data.grpc_port);
  return <code>{`stepscope${address ? ` --server ${address}` : ""} ${words}`}</code>;
}
