// One table: its query, what it reads, its checks and a page of its rows. The address names it.

import { h } from "./dom.js";
import { counted, duration, whole } from "./format.js";
import {
  badge,
  card,
  empty,
  icon,
  paged,
  streamAddress,
  tableAddress,
  unanswered,
} from "./parts.js";
import { audited, row } from "./records.js";
import { about } from "./summary.js";

const NUMERIC = /^(tinyint|smallint|int|bigint|float|double|decimal)\b/;

const tablesOf = ({ flow }) => flow.value?.filter(({ kind }) => kind === "table") ?? [];

/** The table that the address names, or else the first. */
export function chosenTable({ state, parameters }) {
  return parameters.name ?? tablesOf(state)[0]?.name;
}

export function tables(page) {
  const { state } = page;
  const [all, name] = [tablesOf(state), chosenTable(page)];
  const alone = (body) => [h("div.heading", h("h1", "Tables")), h("section.card", body)];
  if (!state.flow.value) return alone(unanswered(state.flow));
  if (!all.length)
    return alone(empty("idle", "No tables yet", "Write a SELECT in projections/NAME.sql."));
  const link = (each) =>
    h(
      `a.${each.tone}`,
      {
        href: tableAddress(each.name),
        "data-key": each.id,
        "aria-current": each.name === name || null,
      },
      icon(each.tone),
      h("span", each.name),
    );
  const table = all.find((each) => each.name === name);
  const found = page.found.name === name ? page.found : {};
  return h(
    "div.browser",
    { id: "tables" },
    h("nav", { "aria-label": "Tables" }, all.map(link)),
    h(
      "div",
      table
        ? [
            heading(table, found.value?.page),
            table.advice.length > 0 && about(table),
            h("div.pair", definition(state, table, found), checks(state, table)),
            rows(name, found),
          ]
        : h("section.card", empty("search", "There is no such table", "Choose one from the list.")),
    ),
  );
}

function heading({ name, tone, state, is_waiting, events, behind, seconds, saved }, page) {
  const figures = {
    Rows: page ? size(page) : "unknown",
    "Saved state": whole(saved),
    "Events applied": whole(events),
    Lag: behind == null ? "unknown" : duration(seconds),
  };
  return h(
    "section.summary",
    h(
      "div",
      h("h1", name),
      h("p", badge(tone, is_waiting ? `${state}, and no projector is running` : state)),
    ),
    h(
      "dl.figures",
      Object.entries(figures).map(([term, value]) => h("div", h("dt", term), h("dd", value))),
    ),
  );
}

function size({ size, is_estimate }) {
  return `${is_estimate ? "about " : ""}${whole(size)}`;
}

function definition({ flow }, table, found) {
  const byId = (id) => flow.value.find((node) => node.id === id);
  const link = (id) => {
    const own = id.slice(id.indexOf(" ") + 1);
    const { kind, name, events } =
      byId(`log ${own}`) && !id.startsWith("table ") ? byId(`log ${own}`) : byId(id);
    const href = { table: tableAddress(name), log: events != null && streamAddress(name) }[kind];
    return h("li", h(href ? "a" : "span", { href: href || null }, h("span.kind", kind), " ", name));
  };
  const list = (term, ids) => ids.length > 0 && [h("dt", term), h("dd", h("ul", ids.map(link)))];
  const readers = flow.value.filter(({ reads }) => reads.includes(table.id)).map(({ id }) => id);
  const query = found.value?.query;
  return card(
    "query",
    "Query",
    null,
    query
      ? h("figure.payload", h("pre", { tabindex: 0 }, query))
      : found.value
        ? empty("idle", "Its definition cannot be read")
        : unanswered(found),
    h("dl.links", list("Reads", table.reads), list("Read by", readers)),
  );
}

/** Its last audit, and the data checks that read it or that it is. */
function checks({ flow, records, now }, table) {
  const isCheck = (node) =>
    node.violations != null && (node === table || node.reads.includes(table.id));
  const check = ({ id, name, violations, behind }) =>
    row(
      `check ${id}`,
      violations ? "bad" : "good",
      [
        h("b", h("span.kind", "check"), " ", h("a", { href: tableAddress(name) }, name)),
        " ",
        h(
          "span.muted",
          `${violations ? counted(violations, "row") : "empty"}${behind ? `, ${whole(behind)} behind` : ""}`,
        ),
      ],
      violations ? "fails" : "passes",
    );
  const audit = records.value?.audit?.parts.find(
    ({ kind, name }) => `${kind} ${name}` === table.id,
  );
  const found = [
    audit && audited({ ...audit, kind: "last", name: "audit" }, now),
    ...flow.value.filter(isCheck).map(check),
  ].filter(Boolean);
  const text = `\`gapless audit ${table.name}\` compares it with its query. A projection with \`expect = "empty"\` is a data check.`;
  return card(
    "checks",
    "Checks",
    null,
    found.length ? h("ul.rows", found) : empty("idle", "No audit or data check yet", text),
  );
}

function rows(name, found) {
  if (!found.value)
    return card(
      "rows",
      "Rows",
      null,
      unanswered(found),
      found.status === 400 && h("footer", h("a.button", { href: tableAddress(name) }, "First")),
    );
  const { page } = found.value;
  if (!page) return card("rows", "Rows", null, empty("idle", "It has no table to read"));
  const { columns, key, number, page_size, has_more } = page;
  const [hasBefore, hasAfter] = number > 0 ? [number > 1, has_more] : [has_more, number < -1];
  const links = {
    First: hasBefore && tableAddress(name),
    Previous: hasBefore && tableAddress(name, number - 1),
    Next: hasAfter && tableAddress(name, number + 1),
    Last: hasAfter && tableAddress(name, -1),
  };
  const [skipped, { length }] = [(Math.abs(number) - 1) * page_size, page.rows];
  const first = number > 0 ? skipped + 1 : page.size - skipped - length + 1;
  const span =
    length && (hasBefore || hasAfter) ? `${whole(first)} to ${whole(first + length - 1)} of ` : "";
  const cell = (tag, [, type], ...rest) => h(NUMERIC.test(type) ? `${tag}.number` : tag, ...rest);
  const title = (column) =>
    cell(
      "th",
      column,
      { scope: "col" },
      column[0],
      h("small", column[1], key.includes(column[0]) && ", key"),
    );
  const line = (values) =>
    h(
      "tr",
      values.map((value, index) => cell("td", columns[index], value ?? h("span.null", "null"))),
    );
  const grid = h(
    "div.grid",
    { tabindex: 0, role: "group", "aria-label": `The rows of ${name}` },
    h("table", h("thead", h("tr", columns.map(title))), h("tbody", page.rows.map(line))),
  );
  return paged("rows", "Rows", `${span}${size(page)} ${page.size === 1 ? "row" : "rows"}`, links, [
    grid,
    !length && empty("idle", page.size ? "This page is past the end" : "The table is empty"),
  ]);
}
