// The top of the overview: one verdict, four figures, and each problem with its fix.

import { h } from "./dom.js";
import { clock, counted, duration, rate, sum, whole } from "./format.js";
import { icon, notice, prose } from "./parts.js";

/** The tone, headline and explanation for the project as a whole. */
export function verdict({ state, lost }) {
  if (lost) {
    const shown = state ? ` What it shows is from ${clock(state.now)}.` : "";
    return ["bad", "No contact with gapless ui", `The page resumes when it is back.${shown}`];
  }
  const { value: nodes, at, error } = state.flow;
  const troubles = problems(state);
  if (troubles.length) {
    const headline = troubles.length === 1 ? "1 problem needs" : `${troubles.length} problems need`;
    const isOld = error && at;
    const text = isOld ? `The flow is shown as it was at ${clock(at)}.` : overview(state);
    return ["bad", `${headline} attention`, text];
  }
  if (!nodes) return ["idle", "Reading the project…", ""];
  if (!nodes.length) return ["idle", "Nothing here yet", "This project has no logs or tables."];
  const late = nodes.filter((node) => node.tone === "warn");
  if (late.length) return ["warn", "Not everything is up to date", overview(state)];
  if (nodes.some((node) => node.tone === "idle")) {
    return ["idle", "Nothing is wrong, but not everything runs", overview(state)];
  }
  return ["good", "Everything is keeping up", overview(state)];
}

function overview({ flow, doctor }) {
  const tables = flow.value?.filter((node) => node.kind === "table") ?? [];
  const keeping = tables.filter(({ tone }) => tone === "good" || tone === "busy").length;
  const risks = doctor.value?.findings.filter(({ severity }) => severity === "risk") ?? [];
  const rules = new Set(risks.map(({ id }) => id)).size;
  const sentences = [
    tables.length &&
      `${keeping} of ${counted(tables.length, "table")} ${keeping === 1 ? "is" : "are"} live.`,
    rules && `The doctor sees ${counted(rules, "risk")}.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

function problems({ servers, flow, records }) {
  const away = servers.filter((server) => server.error);
  const found = away.map(({ name, error }) =>
    notice("bad", name, `${name} unavailable`, h("p", prose(error))),
  );
  if (flow.error && !away.some(({ name }) => name !== "Kafka")) {
    found.push(notice("bad", "flow", "The project cannot be read", h("p", prose(flow.error))));
  }
  for (const node of flow.value ?? []) if (node.tone === "bad") found.push(about(node));
  if (records.value?.audit?.tone === "bad") {
    const fix = prose("They are listed below. `gapless audit --repair` fixes them.");
    found.push(notice("bad", "audit", "An audit found differences", h("p", fix)));
  }
  return found;
}

/** One notice for nodes that have the same advice. */
function about(...nodes) {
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
  const notices = state && !page.lost ? [...problems(state), ...hints(state.flow.value ?? [])] : [];
  return [
    h(
      "section.summary",
      { id: "summary" },
      h(`div.verdict.${tone}`, icon(tone), h("div", h("h1", headline), h("p", text))),
      state?.flow.value?.length > 0 && figures(page),
    ),
    notices.length > 0 && h("section", { id: "notices" }, h("h2.unseen", "What to do"), notices),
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
