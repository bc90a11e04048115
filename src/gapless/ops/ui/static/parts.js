// What all views are made of. Each tone has a shape of its own, so none is told by colour alone.

import { h } from "./dom.js";
import { ago, counted } from "./format.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5Z";
const ICONS = {
  good: `${RING}M5.3 8.2l1.9 1.9 3.5-3.9`,
  busy: "M3.5 4l4 4-4 4M8.5 4l4 4-4 4",
  idle: `${RING}M5.5 8h5`,
  warn: "M8 2.2 14.5 13.5h-13ZM8 6.5v3M8 11.5v.01",
  bad: "M5.4 1.75h5.2l3.65 3.65v5.2l-3.65 3.65H5.4L1.75 10.6V5.4ZM6 6l4 4M10 6l-4 4",
  info: `${RING}M8 7.5v3.3M8 5.2v.01`,
  healed: "M13.5 8a5.5 5.5 0 1 1-1.8-4.1M12.5 1.5v3h-3",
  copy: "M6 6h7.5v7.5H6ZM10 3.5v-1H2.5V10h1",
  lock: "M3.5 7h9v7h-9ZM5.5 7V4.5a2.5 2.5 0 0 1 5 0V7",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9ZM10.5 10.5l3 3",
  theme: `${RING}M8 2v12M10 2.5v11M12 3.7v8.6`,
};

/** The command that was just clicked, and what to say beside it. */
export const copied = { text: null, note: "" };

export function icon(name) {
  return h(
    "svg.icon",
    { viewBox: "0 0 16 16", "aria-hidden": true },
    h("path", { d: ICONS[name] }),
  );
}

export function badge(tone, word) {
  return h(`span.badge.${tone}`, icon(tone), word);
}

/** A message of Gapless's, whose commands can be copied. Nothing that a shell expands is one. */
export function prose(text) {
  return text
    .split(/(`gapless [\w .:=-]+`[.,;]?)/)
    .map((part, index) => (index % 2 ? command(...part.split("`").slice(1)) : quoted(part)));
}

function quoted(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));
}

function command(text, punctuation) {
  const attributes = { type: "button", "data-do": "copy", "aria-label": `Copy: ${text}` };
  return h(
    "span.tied",
    h(
      "button.command",
      attributes,
      h("code", text),
      icon("copy"),
      copied.text === text && h("span.copied", copied.note),
    ),
    punctuation,
  );
}

export function card(id, title, aside, ...body) {
  return h(
    "section.card",
    { id, "aria-labelledby": `${id}-title` },
    h("header", h("h2", { id: `${id}-title` }, title), h("div.aside", aside)),
    body,
  );
}

export function empty(symbol, title, text) {
  return h("div.empty", icon(symbol), h("p", h("b", title)), text && h("p", prose(text)));
}

/** The placeholder for an answer that has not come. */
export function unanswered({ error }, meanwhile = "Reading…") {
  return error ? empty("bad", "This cannot be read now", error) : empty("idle", meanwhile);
}

export function notice(tone, key, title, ...body) {
  return h(`div.notice.${tone}`, { "data-key": key }, icon(tone), h("h3", title), h("div", body));
}

export function when(at, now) {
  const moment = new Date(at * 1000);
  return h("time", { datetime: moment.toISOString(), title: moment.toString() }, ago(now - at));
}

function address(view, parameters) {
  return `#${view}?${new URLSearchParams(Object.entries(parameters).filter(([, value]) => value))}`;
}

export const streamAddress = (log, stream, until) => address("streams", { log, stream, until });
export const tableAddress = (name, page) => address("tables", { name, page });

/** A list with a pager above and below. A link without an address is shown as disabled. */
export function paged(id, title, span, links, body) {
  const link = ([text, href]) => h("a.button", { href: href || null, "data-key": text }, text);
  const hasPages = Object.values(links).some(Boolean);
  const pager = (label) =>
    hasPages && h("nav.pages", { "aria-label": label }, Object.entries(links).map(link));
  const foot = hasPages && h("footer", h("span", span), pager("Pages, below"));
  return card(id, title, [span, pager("Pages")], body, foot);
}

const FORMS = { json: "JSON", text: "Text", hex: "Binary, in hex", decoded: "Decoded, as JSON" };
const TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.eE+-]*|true|false|null)/;

export function payload({ form, text, size, is_cut }) {
  const isJson = form === "json" || form === "decoded";
  const caption = `${FORMS[form]}, ${counted(size, "byte")}${is_cut ? "; truncated here" : ""}`;
  return h(
    "figure.payload",
    size > 0 && h(`pre.${form}`, { tabindex: 0 }, isJson ? coloured(text) : text),
    h("figcaption", size ? caption : "The payload is empty."),
  );
}

function coloured(json) {
  const kind = (token) => (token.endsWith(":") ? "name" : token[0] === '"' ? "string" : "atom");
  return json.split(TOKEN).map((part, index) => (index % 2 ? h(`span.${kind(part)}`, part) : part));
}
