// How the op table, a comparison and a step group their rows, and which scope they look into.
import { literalPattern } from "../data/api";
import { opLink } from "../data/open_op";
import type { GroupBy } from "../data/protos";
import { change, changed, type Route, useRoute, viewLink } from "../data/route";
import { levelsOf, ROOT_SCOPE } from "../data/scopes";
import { chosen, Select, Switch } from "../ui/controls";

const MOST_DEPTH = 8;

/** The URL's `group`, its title, and what the server is asked. */
export type Group = [string, string, GroupBy];

/** Those that two sets of steps can be compared by. */
export const GROUPS: Group[] = [
  ["", "Op", "GROUP_BY_OP"],
  ["type", "Type", "GROUP_BY_TYPE"],
  ["scope", "Scope", "GROUP_BY_NAME_SCOPE"],
  ["shape", "Input shapes", "GROUP_BY_SHAPE"],
  ["source", "Source line", "GROUP_BY_SOURCE"],
  ["pass", "Pass", "GROUP_BY_PASS"],
];

/** The fields that GetOpTable, Compare and GetStep share. */
export function groupingOf(route: Route, groups = GROUPS) {
  const [group, , group_by] = chosen(groups, route.group);
  const byScope = group === "scope";
  return {
    group_by,
    scope: route.scope,
    scope_depth: (byScope && Number(route.depth)) || 0,
    fold_layers: byScope && Boolean(route.fold),
  };
}

/** Leads to the ops of one type, unless that is unknown. */
export function typeLink(type: string, settings: Route): string | undefined {
  if (type === "(unknown)") return undefined;
  return viewLink("ops", { ...settings, search: `^${literalPattern(type)}$`, regex: "on" });
}

/** Where a row leads: to its op, or to the ops in it if the server can pick those out. */
export function rowLink(route: Route, row: { name: string; op_name?: string }, groups = GROUPS) {
  const toOps = { group: undefined, search: undefined, depth: undefined };
  switch (chosen(groups, route.group)[0]) {
    case "":
      return opLink(row.name);
    case "shape":
      return opLink(row.op_name ?? row.name.replace(/ \[\[.*$/, ""));
    case "type":
      return typeLink(row.name, {
        ...(route.view === "ops" && route),
        ...toOps,
        scope: route.scope,
      });
    case "scope":
      // The root, and a scope's own row, have no more scopes to show.
      return changed({
        ...([route.scope, ROOT_SCOPE].includes(row.name) && toOps),
        scope: row.name,
        depth: undefined,
      });
    case "worker":
      return changed({ ...toOps, worker: row.name });
    default:
      return undefined;
  }
}

export function FoldSwitch() {
  return (
    <Switch
      label="Fold layers"
      hint="Makes repeated layers one scope: h/3/mlp becomes h/*/mlp."
      on={Boolean(useRoute().fold)}
      onChange={(on) => change({ fold: on ? "on" : undefined, zoom: undefined })}
    />
  );
}

export function GroupControls({ groups = GROUPS }: { groups?: Group[] }) {
  const route = useRoute();
  const [group] = chosen(groups, route.group);
  const shallowest = levelsOf(route.scope ?? "").length + 1;
  const depths = Array.from({ length: MOST_DEPTH }, (_, index) => String(shallowest + index));
  return (
    <>
      <Select
        label="Group by"
        value={group}
        options={groups.map(([value, title]) => [value, title])}
        onChange={(value) => change({ group: value })}
      />
      {group === "scope" && (
        <>
          <Select
            label="Depth"
            value={route.depth}
            options={depths.map((depth, index) => [index === 0 ? "" : depth, depth])}
            onChange={(depth) => change({ depth })}
          />
          <FoldSwitch />
        </>
      )}
    </>
  );
}

/** Says which scope the rows are of, and leads back out of it. */
export function ScopeTrail() {
  const { scope } = useRoute();
  if (!scope) return null;
  return (
    <nav class="trail" aria-label="Scope">
      {[{ path: "", segment: "All scopes" }, ...levelsOf(scope)].map(({ path, segment }) =>
        path === scope ? (
          <b key={path}>{segment}</b>
        ) : (
          <a key={path} href={changed({ scope: path, depth: undefined })}>
            {segment}
          </a>
        ),
      )}
    </nav>
  );
}
