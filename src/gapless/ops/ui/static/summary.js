// The top of the overview: one verdict, four figures, and each problem with its fix.

import { h } from "./dom.js";
import { clock, counted, duration, rate, sum, whole } from "./format.js";
import { icon, notice, prose } from "./parts.js";

const PREDICATES = {
  failed: "has failed",
  edited: "was edited",
  new: "is starting",
  "check fails": "should be empty, and has rows",
  "no events yet": "has no events yet",
};

const isSilent = ({ tone, text }) => tone !== "good" && text !== "none";

/** The tone, headline and explanation for the project as a whole. */
export function verdict({ state, lost }) {
  if (lost) {
    const shown = state ? ` What it shows is from ${clock(state.now)}.` : "";
    return ["bad", "No contact with gapless ui", `The page resumes when it is back.${shown}`];
  }
  const { value: nodes, at, error } = state.flow;
  const troubles = problems(state);
  // A failure may be the effect of an outage, and stays on record until a process tries again.
  if (state.stopped && troubles.length && troubles.every(({ isFailure }) => isFailure)) {
    return ["bad", state.stopped.text, overview(state)];
  }
  if (troubles.length) {
    const { length } = troubles;
    const title = length === 1 ? troubles[0].headline : `${length} problems need attention`;
    const isOld = error && at;
    const stopped = state.stopped ? `${state.stopped.text}. ` : "";
    const text = isOld ? `The flow is shown as it was at ${clock(at)}.` : stopped + overview(state);
    return ["bad", title, text];
  }
  if (!nodes) return ["idle", "Reading the project…", ""];
  if (!nodes.length) return ["idle", "Nothing here yet", "This project has no logs or tables."];
  return [...unlessTroubled(state), overview(state)];
}

/** Green needs every server to have answered, and every part to be running and current. */
function unlessTroubled({ flow, servers, stopped }) {
  const nodes = flow.value;
  if (stopped) return [stoppedTone(stopped, nodes), stopped.text];
  const late = nodes.filter(({ tone }) => tone === "warn").sort((a, b) => b.seconds - a.seconds);
  if (late.length) {
    return ["warn", `${named(late[0])} is behind by ${duration(late[0].seconds)}`];
  }
  const idle = nodes.find(({ tone }) => tone === "idle");
  if (idle) return ["idle", headline(idle)];
  const silent = servers.find(isSilent);
  if (silent) return ["idle", `Waiting for an answer from ${silent.name}`];
  return ["good", "Everything is keeping up"];
}

function stoppedTone({ is_fault }, nodes) {
  if (is_fault) return "bad";
  return nodes.some(({ is_waiting, behind }) => is_waiting && behind > 0) ? "warn" : "idle";
}

function named({ kind, name }) {
  return `${kind[0].toUpperCase()}${kind.slice(1)} ${name}`;
}

function headline(node) {
  return `${named(node)} ${PREDICATES[node.state] ?? `is ${node.state}`}`;
}

function overview({ flow, doctor, servers }) {
  const tables = flow.value?.filter((node) => node.kind === "table") ?? [];
  const isLive = (node) =>
    !node.is_waiting &&
    ["good", "busy", "info"].includes(node.tone) &&
    flow.value.filter(({ id }) => node.reads.includes(id)).every(isLive);
  const keeping = servers.some(isSilent) ? 0 : tables.filter(isLive).length;
  const risks = doctor.value?.findings.filter(({ severity }) => severity === "risk") ?? [];
  const rules = new Set(risks.map(({ id }) => id)).size;
  const sentences = [
    tables.length > 0 && !keeping && "No table is live.",
    keeping &&
      `${keeping} of ${counted(tables.length, "table")} ${keeping === 1 ? "is" : "are"} live.`,
    rules && `The doctor sees ${counted(rules, "risk")}.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

function problems({ servers, flow, records }) {
  const problem = (key, title, text) => ({
    headline: title,
    notice: notice("bad", key, title, h("p", prose(text))),
  });
  const away = servers.filter((server) => server.error);
  const found = away.map(({ name, error }) => problem(name, `${name} unavailable`, error));
  const error = flow.error ?? records.error;
  if (error && !away.some(({ name }) => name !== "Kafka")) {
    found.push(problem("flow", "The project cannot be read", error));
  }
  for (const node of flow.value ?? []) {
    if (node.tone !== "bad") continue;
    found.push({
      headline: headline(node),
      notice: about(node),
      isFailure: node.state === "failed",
    });
  }
  if (records.value?.audit?.tone === "bad") {
    const fix = "They are listed below. `gapless audit --repair` fixes them.";
    found.push(problem("audit", "An audit found differences", fix));
  }
  return found;
}

function notices(state) {
  const { stopped, flow } = state;
  const nodes = flow.value ?? [];
  return [
    ...problems(state).map((each) => each.notice),
    stopped &&
      !flow.error &&
      notice(stoppedTone(stopped, nodes), "stopped", stopped.text, h("p", prose(stopped.fix))),
    ...hints(nodes),
  ].filter(Boolean);
}

/** One notice for nodes that have the same advice. */
export function about(...nodes) {
  const [{ id, kind, state, tone, advice }] = nodes;
  const isFlowing = tone === "good" || tone === "busy"; // between which it changes all the time
  const names = nodes.map(({ name }) => name).join(", ");
  const title = [
    h("span.kind", nodes.length > 1 ? `${kind}s` : kind),
    " ",
    names,
    !isFlowing && `: ${state}`,
  ];
  return notice(
    isFlowing ? "info" : tone,
    id,
    title,
    [...new Set(advice)].map((line) => h("p", prose(line))),
  );
}

function hints(nodes) {
  const advised = nodes.filter(({ tone, advice }) => tone !== "bad" && advice.length);
  const groups = Map.groupBy(advised, ({ kind, advice }) => `${kind} ${advice}`);
  return [...groups.values()].map((group) => about(...group));
}

export function summary(page) {
  const [tone, headline, text] = verdict(page);
  const { state } = page;
  const listed = state && !page.lost ? notices(state) : [];
  return [
    h(
      "section.summary",
      { id: "summary" },
      h(`div.verdict.${tone}`, icon(tone), h("div", h("h1", headline), h("p", text))),
      state?.flow.value?.length > 0 && figures(page),
    ),
    listed.length > 0 && h("section", { id: "notices" }, h("h2.unseen", "What to do"), listed),
  ];
}

function figures({ state, samples }) {
  const nodes = state.flow.value;
  const logs = nodes.filter((node) => node.kind === "log");
  const counting = logs.length ? logs : nodes.filter((node) => node.kind === "table");
  const rates = counting.map((node) => samples.at(-1)?.points[node.id]?.rate);
  const lags = nodes.map((node) => node.seconds).filter((seconds) => seconds != null);
  const shown = [
    [logs.length ? "Events stored" : "Events applied", whole(sum(counting.map((n) => n.events)))],
    [logs.length ? "Appending" : "Applying", rates.some((r) => r != null) && rate(sum(rates))],
    ["Longest lag", lags.length > 0 && duration(Math.max(...lags))],
    ["Events healed", state.records.value && whole(state.records.value.heals.events)],
  ];
  return h(
    "dl.figures",
    shown.map(([name, value]) => h("div", h("dt", name), h("dd", value || "unknown"))),
  );
}
