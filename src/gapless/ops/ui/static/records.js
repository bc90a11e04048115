// What has happened and what is known: quarantine, heals, the last audit and the doctor's findings.

import { h } from "./dom.js";
import { counted, sum, whole } from "./format.js";
import {
  badge,
  card,
  empty,
  icon,
  payload,
  prose,
  streamAddress,
  unanswered,
  when,
} from "./parts.js";

const HEALS_AT_FIRST = 4;
const SEVERITIES = { risk: "bad", warning: "warn", note: "info" };

export function records({ state }) {
  const of = (id, title, view) =>
    state.records.value
      ? card(id, title, ...view(state.records.value[id], state))
      : card(id, title, null, unanswered(state.records));
  const { value, error } = state.records;
  return h(
    `div.pair${value && error ? ".old" : ""}`,
    { id: "records" },
    of("audit", "Last audit", audit),
    card("doctor", "Doctor", ...doctor(state)),
    of("heals", "Heals", heals),
    of("quarantine", "Quarantine", quarantine),
  );
}

/** One line, which opens if there is more to say. */
export function row(key, symbol, text, end, ...more) {
  const line = [h(`span.${symbol}`, icon(symbol)), h("span.what", text), h("span.end", end)];
  const rest = more.flat().filter(Boolean);
  return h(
    "li",
    { "data-key": key },
    rest.length ? h("details", h("summary.row", line), h("div.more", rest)) : h("div.row", line),
  );
}

function audit(last, { now }) {
  if (!last) {
    const text =
      "`gapless audit` proves that Kafka holds every event, and that each table equals its query.";
    return [null, empty("idle", "No audit has run yet", text)];
  }
  const part = (each) => audited(each, each.at < last.at - 1 && now);
  return [[when(last.at, now), badge(last.tone, last.verdict)], h("ul.rows", last.parts.map(part))];
}

/** One part's verdict, with its age if `now` is given. */
export function audited({ kind, name, tone, verdict, text, details, at }, now) {
  return row(
    `${kind} ${name}`,
    tone,
    [h("b", h("span.kind", kind), " ", name), " ", h("span.muted", prose(text))],
    now ? [verdict, ", ", when(at, now)] : verdict,
    details.map((line) => h("p.detail", line)),
  );
}

function heals({ count, events, latest }, { now }) {
  if (!count) {
    const text =
      "When Kafka loses records, Gapless takes them from the store again, and says so here.";
    return [null, empty("good", "Nothing has needed healing", text)];
  }
  const rows = latest.map(({ subject, at, text }) =>
    row(`${subject} ${at}`, "healed", [h("b", subject), " ", h("span.muted", text)], when(at, now)),
  );
  const earlier = rows.splice(HEALS_AT_FIRST);
  return [
    `${counted(events, "event")} in ${counted(count, "heal")}`,
    h("ul.rows", rows),
    earlier.length > 0 &&
      h("details.earlier", h("summary", `${earlier.length} earlier`), h("ul.rows", earlier)),
  ];
}

function quarantine(tables, { has_store }) {
  if (!tables.length) {
    const text =
      "An event that a table cannot apply is listed here, with its bytes and the reason.";
    return [null, empty("good", "Nothing is in quarantine", text)];
  }
  const entry = ({ name }, { state, reason, log, event }) => {
    const tone = { held: "bad", bad: "warn" }[state] ?? "idle";
    const history = has_store && log && streamAddress(log, event.stream, event.version);
    return row(
      event.id,
      tone,
      [h("b", event.stream), " ", h("span.muted", reason)],
      `${state} at ${event.place}`,
      payload(event.payload),
      history && h("p", h("a", { href: history }, "The stream's history")),
      tone !== "idle" &&
        h(
          "p",
          prose(
            `Try it again with \`gapless quarantine release ${name} ${event.place}\`, or leave it out with \`gapless quarantine discard ${name} ${event.place}\`.`,
          ),
        ),
    );
  };
  const total = ({ counts }) => sum(Object.values(counts));
  const group = (table) =>
    h(
      "div.group",
      { "data-key": table.name },
      h(
        "h3",
        table.name,
        h(
          "small",
          Object.entries(table.counts)
            .map(([s, n]) => `${whole(n)} ${s}`)
            .join(", "),
        ),
      ),
      h(
        "ul.rows",
        table.entries.map((each) => entry(table, each)),
      ),
      total(table) > table.entries.length &&
        h("p.foot", prose(`\`gapless quarantine list ${table.name}\` lists them all.`)),
    );
  return [counted(sum(tables.map(total)), "event"), tables.map(group)];
}

function doctor({ doctor: reading, now }) {
  if (!reading.value || reading.error) return [null, unanswered(reading, "Examining…")];
  const { findings, checked, unchecked } = reading.value;
  const told = ({ subject, problem, danger, fix }) =>
    h(
      "div.finding",
      h("p", h("b", subject), ": ", prose(problem)),
      h("p.muted", prose(danger)),
      h("p", h("b", "Fix: "), prose(fix)),
    );
  const rule = ([key, found]) => {
    const [{ id, severity }] = found;
    const subjects = [...new Set(found.map(({ subject }) => subject))].join(", ");
    const what = [h("b", id), " ", h("span.muted", subjects)];
    return row(key, SEVERITIES[severity], what, severity, found.map(told));
  };
  const skipped = ({ subject, reason }) => h("p", h("b", subject), ": ", prose(reason));
  const rules = Map.groupBy(findings, ({ id, severity }) => `${id} ${severity}`);
  const rows = [
    !findings.length &&
      checked.length > 0 &&
      row("none", "good", h("b", "No findings"), "", h("p", `Checked: ${checked.join(", ")}.`)),
    [...rules].map(rule),
    unchecked.length > 0 &&
      row(
        "unchecked",
        "idle",
        [
          h("b", "Not checked"),
          " ",
          h("span.muted", unchecked.map(({ subject }) => subject).join(", ")),
        ],
        "",
        unchecked.map(skipped),
      ),
  ];
  return [h("span", "examined ", when(reading.at, now)), h("ul.rows", rows)];
}
