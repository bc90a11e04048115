// One stream's history, newest first. The address holds the query, so it can be shared.

import { h } from "./dom.js";
import { counted, whole } from "./format.js";
import { card, empty, icon, paged, payload, streamAddress, unanswered } from "./parts.js";

/** What the address asks for, with the first log where it names none. */
export function query({ state, parameters }) {
  const logs =
    state.flow.value
      ?.filter((node) => node.kind === "log" && node.events != null)
      .map((node) => node.name) ?? [];
  const { log = logs[0], stream, until } = parameters;
  return { logs, log, stream, until };
}

export function streams(page) {
  const asked = query(page);
  const heading = h(
    "div.heading",
    h("h1", "Streams"),
    h("p", "One entity's events, read from the store."),
  );
  const alone = (body) => [heading, h("section.card", body)];
  if (!page.state.has_store) {
    const text =
      'gapless.toml says [store] url = "none". Open this page in the project that owns the log.';
    return alone(empty("idle", "Streams are read from the event store", text));
  }
  if (!page.state.flow.value) return alone(unanswered(page.state.flow));
  if (!asked.logs.length)
    return alone(empty("idle", "No events yet", "Append some, or run `gapless import`."));
  return [heading, search(asked), result(asked, page.found)];
}

function search({ logs, log, stream }) {
  const options = logs.map((name) => h("option", { selected: name === log ? "" : null }, name));
  const input = { name: "stream", value: stream, autocomplete: "off", spellcheck: false };
  return h(
    "form.search",
    { id: "search", role: "search", "data-do": "search" },
    h("label", "Log", h("select", { name: "log" }, options)),
    h("label.wide", "Stream", h("input", { ...input, placeholder: "Its exact name" })),
    h("button.primary", icon("search"), "Show history"),
  );
}

function result({ log, stream }, found) {
  if (!found.value) return h("section.card", unanswered(found));
  if (!stream) {
    const link = (name) => h("li", h("a", { href: streamAddress(log, name) }, name));
    const body = found.value.length
      ? h("ul.recent", found.value.map(link))
      : empty("idle", "This log is empty");
    return card("recent", `Recent streams of ${log}`, null, body);
  }
  const { version, events, page_size } = found.value;
  if (!version) {
    return h(
      "section.card",
      empty("search", `${log} has no such stream`, "Names are matched exactly, case included."),
    );
  }
  const [newest, oldest] = [events[0].version, events.at(-1).version];
  const at = (until) => streamAddress(log, stream, until);
  const links = {
    Newest: newest < version && at(),
    Newer: newest < version && at(newest + page_size),
    Older: oldest > 1 && at(oldest - 1),
    Oldest: oldest > 1 && at(page_size),
  };
  const span = events.length < version ? `${whole(oldest)} to ${whole(newest)} of ` : "";
  const list = h("ol.history", events.map(entry));
  return paged("history", stream, span + counted(version, "event"), links, list);
}

function entry(event) {
  const facts = {
    Time: `${event.time} UTC`,
    Position: event.place,
    Id: event.id,
    Content: event.content_type,
    Metadata: event.metadata,
  };
  return h(
    "li",
    { "data-key": event.id },
    h("span.version", h("span.unseen", "Version "), whole(event.version)),
    h(
      "div",
      h("h3", event.type, h("small", event.schema_version)),
      h(
        "dl",
        Object.entries(facts).map(([name, value]) => value && [h("dt", name), h("dd", value)]),
      ),
    ),
    payload(event.payload),
  );
}
