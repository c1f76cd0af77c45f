import { refreshAll } from "../data/query";
import { useStore } from "../data/store";
import { failures, isGeneral, stalledSince } from "../data/trouble";
import { moment } from "./format";
import { prose } from "./prose";

/** The one place that says that the server stalls or fails. */
export function Banner() {
  const [all, since] = [useStore(failures), useStore(stalledSince)];
  const failure = all.findLast((each) => isGeneral(each, all));
  const message =
    failure?.message ?? (since && `The server has not answered since ${moment(since)}.`);
  if (!message) return null;
  return (
    <p class="error banner" role="alert">
      <span>
        {prose(message)}{" "}
        {(!failure || all.some((each) => each.hasOldData)) &&
          "These are the last figures received."}
      </span>
      {failure && <button onClick={refreshAll}>Try again</button>}
    </p>
  );
}
