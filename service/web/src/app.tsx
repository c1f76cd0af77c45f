import type { ComponentChildren, FunctionComponent } from "preact";
import { useEffect, useErrorBoundary } from "preact/hooks";

import { access, hasToken, signOut } from "./data/api";
import { useModels, useRuns } from "./data/listings";
import type { RunState } from "./data/protos";
import { messageOf, refreshAll } from "./data/query";
import { change, follow, href, type Route, type Subject, subjectOf, useRoute } from "./data/route";
import { useStore } from "./data/store";
import { runLink, tabLink } from "./data/tabs";
import { Banner } from "./ui/banner";
import { IconButton, Select, Switch } from "./ui/controls";
import { Answer, Empty } from "./ui/panel";
import { RangePicker } from "./ui/range_picker";
import { SkipLink } from "./ui/skip_link";
import { stateName } from "./ui/state";
import { toggleTheme } from "./ui/theme";
import { Compare } from "./views/compare";
import { Flame } from "./views/flame";
import { Home } from "./views/home";
import { Memory } from "./views/memory";
import { OpDrawer } from "./views/op";
import { Ops } from "./views/ops";
import { Overview } from "./views/overview";
import { Roofline } from "./views/roofline";
import { SignIn } from "./views/sign_in";
import { Step } from "./views/step";
import { Workers } from "./views/workers";

interface View {
  id: string;
  title: string;
  Page: FunctionComponent<{ subject: Subject }>;
  /** Neither the time range nor warm-up applies to it. */
  timeless?: boolean;
}

const VIEWS: [View, ...View[]] = [
  { id: "overview", title: "Overview", Page: Overview },
  { id: "ops", title: "Ops", Page: Ops },
  { id: "flame", title: "Flame graph", Page: Flame },
  { id: "step", title: "Step", Page: Step, timeless: true },
  { id: "roofline", title: "Roofline", Page: Roofline },
  { id: "memory", title: "Memory", Page: Memory },
  { id: "workers", title: "Workers", Page: Workers },
  { id: "compare", title: "Compare", Page: Compare },
];

function viewOf(route: Route): View {
  return VIEWS.find(({ id }) => id === route.view) ?? VIEWS[0];
}

function TopBar({ children }: { children?: ComponentChildren }) {
  const { live } = useRoute();
  return (
    <header class="top">
      <SkipLink />
      <a class="brand" href={href({ live })}>
        <img src="icon.svg" alt="" width={20} height={20} />
        Stepscope
      </a>
      {children}
      <div class="tools">
        <Switch
          label="Live"
          hint="Refreshes every 5 seconds, and slow queries less often."
          on={live !== "off"}
          onChange={(on) => change({ live: on ? undefined : "off" }, "replace")}
        />
        <IconButton icon="refresh" label="Refresh now" onClick={refreshAll} />
        <IconButton icon="theme" label="Switch between light and dark" onClick={toggleTheme} />
        {hasToken() && <button onClick={signOut}>Sign out</button>}
      </div>
    </header>
  );
}

function Filter({ name, value }: { name: "worker" | "label"; value?: string }) {
  if (!value) return null;
  return (
    <span class="filter">
      <span>
        {name} <b>{value}</b>
      </span>
      <IconButton
        icon="close"
        label={`Clear the ${name} filter`}
        onClick={() => change({ [name]: undefined })}
      />
    </span>
  );
}

function Tabs({ route }: { route: Route }) {
  return (
    <div class="bar">
      <nav aria-label="Views">
        {VIEWS.map((view) => (
          <a
            key={view.id}
            href={tabLink(view.id)}
            aria-current={view === viewOf(route) ? "page" : undefined}
          >
            {view.title}
          </a>
        ))}
      </nav>
      <div class="tools">
        <Filter name="worker" value={route.worker} />
        <Filter name="label" value={route.label} />
        {!viewOf(route).timeless && (
          <>
            <Switch
              label="Skip warm-up"
              hint="Leaves out each worker's first trace and first timing. Findings, stragglers and comparisons always do."
              on={route.warmup === "skip"}
              onChange={(on) => change({ warmup: on ? "skip" : undefined })}
            />
            <RangePicker label="Time range" subject={route} recent onChange={change} />
          </>
        )}
      </div>
    </div>
  );
}

/** Keeps a view that fails to draw from taking the navigation with it. */
function Guard({ children }: { children: ComponentChildren }) {
  const [error] = useErrorBoundary(console.error) as [unknown, unknown];
  if (!error) return <>{children}</>;
  return (
    <p class="error" role="alert">
      This view could not be drawn: {messageOf(error)}
    </p>
  );
}

function optionsOf(list: { name: string; state: RunState }[] = []): [string, string][] {
  return list.map(({ name, state }) => [
    name,
    [name, stateName(state)].filter(Boolean).join(" · "),
  ]);
}

function RunPage({ route }: { route: Route }) {
  const { model, run, live } = route;
  const { id, Page } = viewOf(route);
  const [models, runs] = [useModels(), useRuns(model)];
  const newest = runs.loading ? undefined : runs.data?.[0]?.name;
  useEffect(() => {
    if (!run && newest) change({ run: newest }, "replace");
  }, [run, newest]);
  const subject = subjectOf(route);
  // Compare chooses the run itself, and starting it afresh would take that control away.
  const page = JSON.stringify([id, model, id === "compare" ? "" : run]);
  return (
    <>
      <TopBar>
        <div class="place">
          <Select
            label="Model"
            value={model}
            options={optionsOf(models.data).sort()}
            onChange={(name) => follow(href({ view: id, live, model: name }))}
          />
          <Select
            label="Run"
            value={run}
            options={optionsOf(runs.data)}
            onChange={(name) => follow(runLink(name))}
          />
        </div>
      </TopBar>
      <Tabs route={route} />
      {!(run && route.op) && <Banner />}
      <main tabIndex={-1}>
        {run ? (
          <Guard key={page}>
            <Page subject={subject} />
            {route.op && <OpDrawer key={route.op} subject={subject} name={route.op} />}
          </Guard>
        ) : (
          <Answer query={runs}>
            {(all) => all.length === 0 && <Empty>This model has no runs.</Empty>}
          </Answer>
        )}
      </main>
    </>
  );
}

export function App() {
  const route = useRoute();
  const gate = useStore(access);
  const place = route.model ? [viewOf(route).title, route.run, route.model] : [];
  const title = [...place, "Stepscope"].filter(Boolean).join(" · ");
  useEffect(() => {
    document.title = title;
    scrollTo(0, 0);
  }, [title]);
  if (gate !== "open") return <SignIn refused={gate === "refused"} />;
  if (route.model) return <RunPage route={route} />;
  return (
    <>
      <TopBar />
      <Banner />
      <main tabIndex={-1}>
        <Home />
        <footer>
          <a href="licenses.txt">Third-party licences</a>
        </footer>
      </main>
    </>
  );
}
