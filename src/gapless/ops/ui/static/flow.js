// The flow, left to right. Each node spans the rows of what it feeds, so no wire crosses a node.

import { fill, h } from "./dom.js";
import { duration, rate, whole } from "./format.js";
import { badge, card, empty, tableAddress, unanswered } from "./parts.js";

const STAGES = ["Sources", "Event store", "Kafka", "Tables", "Sinks"];
const SOURCES = 0;
const BEGIN =
  "Append events or run `gapless import`, write a SELECT in projections/NAME.sql, then `gapless run`.";

export function flow(page) {
  const nodes = page.state.flow.value;
  if (!nodes) return card("flow", "Flow", null, unanswered(page.state.flow));
  if (!nodes.length) return card("flow", "Flow", null, empty("idle", "No events yet", BEGIN));
  const title = (node) => (node.layer ? `Tables, layer ${node.layer + 1}` : STAGES[node.stage]);
  const stages = [...new Set(nodes.map(title))];
  const rows = arrange(nodes);
  const column = (stage, index) =>
    h(
      "div.stage",
      { "data-key": stage, style: `--column: ${index + 1}` },
      h("h3", stage),
      nodes
        .filter((node) => title(node) === stage)
        .sort((a, b) => rows.get(a)[0] - rows.get(b)[0])
        .map((node) => box(page, node, rows.get(node))),
    );
  const table = nodes.find(({ id, kind }) => id === page.selected && kind === "table");
  return card(
    "flow",
    "Flow",
    table
      ? h("a", { href: tableAddress(table.name) }, `Open the table ${table.name}`)
      : "Select a part to chart it alone",
    h(
      "div.flow",
      { style: `--columns: ${stages.length}` },
      h("svg", { id: "wires", "data-kept": "", "aria-hidden": true }),
      stages.map(column),
    ),
  );
}

/** By node, its first row and how many it spans. A node lines up with the last that it reads. */
function arrange(nodes) {
  const rows = new Map();
  const inputs = (node) => nodes.filter((other) => node.reads.includes(other.id));
  const sources = (node) => inputs(node).filter((other) => other.stage === SOURCES);
  const parent = new Map(nodes.map((n) => [n, inputs(n).findLast((o) => o.stage !== SOURCES)]));
  const place = (node, first) => {
    let next = first;
    for (const child of nodes) if (parent.get(child) === node) next += place(child, next);
    const feeding = sources(node).filter((source) => !rows.has(source));
    const span = Math.max(1, next - first, feeding.length);
    const share = Math.floor(span / feeding.length);
    feeding.forEach((source, index) => rows.set(source, [first + index * share, share]));
    rows.set(node, [first, span]);
    return span;
  };
  let next = 2; // below the headings
  for (const node of nodes)
    if (node.stage !== SOURCES && !parent.get(node)) next += place(node, next);
  for (const node of nodes) if (!rows.has(node)) next += place(node, next);
  return rows;
}

function box(page, node, [row, span]) {
  const speed = !node.is_waiting && page.samples.at(-1)?.points[node.id]?.rate;
  const inputs = page.state.flow.value.filter((other) => node.reads.includes(other.id));
  const isLate = node.behind > 0 && node.tone !== "busy";
  const wait = node.seconds ? `, for ${duration(node.seconds)}` : "";
  const facts = [isLate && `${whole(node.behind)} behind${wait}`, ...node.facts].filter(Boolean);
  return h(
    `button.node.${node.tone}`,
    {
      type: "button",
      "data-key": node.id,
      "data-do": "select",
      "aria-pressed": page.selected === node.id,
      title: `${node.kind} ${node.name}`,
      style: `--rows: ${row} / span ${span}`,
    },
    h("span.line", h("b", node.name), speed > 0 && h("span.muted", rate(speed))),
    h(
      "span.line",
      badge(node.tone, node.state),
      node.events != null &&
        h(
          "span.muted",
          whole(node.events),
          h("span.unit", node.events === 1 ? " event" : " events"),
        ),
    ),
    facts.map((fact) => h("span.facts", fact)),
    inputs.length > 0 &&
      h("span.from", `from ${inputs.map((n) => `${n.kind} ${n.name}`).join(", ")}`),
  );
}

/** Call it once the nodes are on the page. */
export function drawWires({ state, samples }) {
  const svg = document.getElementById("wires");
  if (!svg?.checkVisibility()) return;
  const origin = svg.getBoundingClientRect();
  const gap = parseFloat(getComputedStyle(svg.parentElement).columnGap);
  const boxes = new Map(
    [...svg.parentElement.querySelectorAll(".node")].map((element) => {
      const { left, right, top, bottom } = element.getBoundingClientRect();
      const y = Math.round((top + bottom) / 2 - origin.top);
      return [element.dataset.key, { left: left - origin.left, right: right - origin.left, y }];
    }),
  );
  const wire = (node, input) => {
    const [from, to] = [boxes.get(input), boxes.get(node.id)];
    const [middle, end] = [from.right + gap / 2, from.right + gap - 8];
    const d = `M${from.right} ${from.y}C${middle} ${from.y} ${middle - 8} ${to.y} ${end} ${to.y}H${to.left - 2}`;
    const isMoving = !node.is_waiting && samples.at(-1)?.points[node.id]?.rate > 0;
    const look = node.tone === "bad" ? "stuck" : isMoving ? "moving" : "still";
    return h(
      `g.wire.${look}`,
      { "data-key": `${input} > ${node.id}` },
      h("path.track", { d }),
      h("path.pulse", { d }),
      h("path.head", { d: `M${to.left - 6} ${to.y - 4}l4 4-4 4` }),
    );
  };
  const wires = (node) => node.reads.filter((id) => boxes.has(id)).map((id) => wire(node, id));
  fill(svg, state.flow.value.map(wires));
}
