// Lag and throughput over time. The legends give the values in words, now or at the cursor.

import { fill, h } from "./dom.js";
import { clock, duration, rate, short, whole } from "./format.js";
import { card } from "./parts.js";

const COLOURS = 8;
const FIRST_COLOURS = ["log", "table"]; // their lines are solid, so they share a colour last
const MARGIN = { left: 48, right: 8, top: 10, bottom: 24 };
const TIME_STEPS = [10, 15, 30, 60, 120, 300, 600, 900, 1800];
const LAG_STEPS = [0.25, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 3600, 7200, 21600];
const MEASURES = {
  seconds: { value: duration, tick: duration, steps: LAG_STEPS, least: 2 },
  behind: { value: whole, tick: short, least: 4 },
  rate: { value: rate, tick: short, least: 4 },
};

export function charts(page) {
  const lag = choice(page, "lag", "Lag in", { seconds: "time", behind: "events" });
  const range = choice(page, "range", "Both charts show", {
    300: "5 min",
    900: "15 min",
    3600: "1 h",
  });
  return h(
    "div.pair",
    { id: "charts" },
    chart(page, "lag", ["Lag", h("small", "behind the newest event")], lag),
    chart(page, "throughput", ["Throughput", h("small", "events a second")], range),
  );
}

function choice(page, setting, label, options) {
  const option = ([value, text]) => {
    const does = { "data-do": "choose", "data-setting": setting, value };
    return h("button", { type: "button", ...does, "aria-pressed": page[setting] === value }, text);
  };
  return h(
    "div.choice",
    { role: "group", "aria-label": label },
    Object.entries(options).map(option),
  );
}

/** What a chart shows: the selected node, or else the busiest. */
function plan(page, id) {
  const measure = id === "lag" ? page.lag : "rate";
  const end = page.state.now;
  const samples = page.samples.filter(({ at }) => at >= end - page.range);
  const valueOf = (sample, node) => sample?.points[node.id]?.[measure] ?? null;
  // Sources and topics carry what their logs do, so their throughput would only cover that line.
  const isWanted = ({ node }) =>
    page.selected
      ? node.id === page.selected
      : id === "lag" || !["source", "topic"].includes(node.kind);
  const wanted = page.state.flow.value
    .toSorted((a, b) => FIRST_COLOURS.includes(b.kind) - FIRST_COLOURS.includes(a.kind))
    .map((node, index) => ({ node, colour: index % COLOURS }))
    .filter(isWanted)
    .map((each) => ({ ...each, values: samples.map((sample) => valueOf(sample, each.node)) }))
    .filter(({ values }) => values.some((value) => value != null))
    .map((each) => ({ ...each, peak: Math.max(...each.values) }));
  const busiest = wanted.toSorted((a, b) => b.peak - a.peak).slice(0, COLOURS);
  const series = wanted.filter((each) => busiest.includes(each));
  const start = Math.min(samples[0]?.at ?? end, end - 60);
  const cursor = page.cursor == null ? -1 : samples.findIndex(({ at }) => at >= page.cursor);
  return {
    ...MEASURES[measure],
    samples,
    series,
    more: wanted.length - series.length,
    start,
    end,
    cursor,
  };
}

function chart(page, id, title, controls) {
  const { samples, series, more, value, cursor } = plan(page, id);
  const entry = ({ node, colour, values }) => {
    const number = values.at(cursor);
    const does = {
      "data-key": node.id,
      "data-do": "select",
      "aria-pressed": page.selected === node.id,
    };
    return h(
      "button",
      { type: "button", ...does },
      h("svg.swatch", { viewBox: "0 0 18 4" }, h(`path.${look(node, colour)}`, { d: "M1 2h16" })),
      h("span", node.kind === "table" ? node.name : `${node.kind} ${node.name}`),
      h("b", number == null ? "unknown" : value(number)),
    );
  };
  const label = `Chart of ${id}. Arrow keys move through time, and the legend gives the values.`;
  const missing = page.selected
    ? "This is not known for the selected part."
    : "Nothing to show yet.";
  return card(
    id,
    title,
    controls,
    h(
      "div.plot",
      { tabindex: 0, role: "group", "aria-label": label, "data-chart": id },
      h("svg", { id: `${id}-plot`, "data-kept": "", "aria-hidden": true }),
      !series.length &&
        h(
          "p.muted",
          id === "lag" && !page.state.has_store ? "Lag needs the event store." : missing,
        ),
      cursor >= 0 && h("time", clock(samples[cursor].at)),
    ),
    h("div.legend", series.map(entry), more > 0 && h("span.muted", `and ${more} quieter`)),
  );
}

function look(node, colour) {
  return `series.colour-${colour}.stage-${node.stage}`;
}

/** Call it once the charts are on the page. */
export function drawCharts(page) {
  for (const plot of document.querySelectorAll(".plot")) {
    draw(plot.querySelector("svg"), plan(page, plot.dataset.chart));
  }
}

function draw(svg, { samples, series, start, end, cursor, tick, steps = [], least }) {
  const { width, height } = svg.getBoundingClientRect();
  const [left, right, top, bottom] = [
    MARGIN.left,
    width - MARGIN.right,
    MARGIN.top,
    height - MARGIN.bottom,
  ];
  const peak = Math.max(least, ...series.map((each) => each.peak));
  const step = steps.find((size) => size * 4 >= peak) ?? round(peak / 4, steps.length ? 86400 : 1);
  const levels = multiples(step, 0, Math.ceil(peak / step) * step);
  const x = (at) => (left + ((at - start) / (end - start)) * (right - left)).toFixed(1);
  const y = (value) => (bottom - (value / levels.at(-1)) * (bottom - top)).toFixed(1);
  const every = TIME_STEPS.find((size) => (size / (end - start)) * width > 90) ?? 3600;
  const line = ({ node, colour, values }) => {
    const point = (value, index) => {
      const isJoined = values[index - 1] != null && samples[index].follows;
      return `${isJoined ? "L" : "M"}${x(samples[index].at)} ${y(value)}${isJoined ? "" : "h0"}`;
    };
    const d = values.map((value, index) => (value == null ? "" : point(value, index))).join("");
    return h(`path.${look(node, colour)}`, { d });
  };
  const at = samples.at(cursor)?.at;
  const dot = ({ colour, values }) =>
    values.at(cursor) != null &&
    h(`circle.colour-${colour}`, { cx: x(at), cy: y(values.at(cursor)), r: 3 });
  fill(
    svg,
    series.length > 0 && [
      h(
        "g.grid",
        levels.map((level) => h("line", { x1: left, x2: right, y1: y(level), y2: y(level) })),
      ),
      h(
        "g.levels",
        levels.map((level) => h("text", { x: left - 8, y: y(level) }, level ? tick(level) : 0)),
      ),
      h(
        "g.times",
        multiples(every, start, end)
          .filter((time) => x(time) < right - 18)
          .map((time) => h("text", { x: x(time), y: height - 5 }, clock(time, every < 60))),
      ),
      h("g", series.map(line)),
      h("g", cursor >= 0 && h("line.cursor", { x1: x(at), x2: x(at), y1: top, y2: bottom })),
      h("g", series.map(dot)),
    ],
  );
}

/** The least of 1, 2, 5, 10, 20… units that reaches a size. */
function round(size, unit) {
  const power = unit * 10 ** Math.max(0, Math.floor(Math.log10(size / unit)));
  return [1, 2, 5, 10].map((factor) => factor * power).find((each) => each >= size);
}

function multiples(step, from, to) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, n) => (first + n) * step);
}

/** Where a pointer or a key puts the cursor: a time, null for now, or undefined for no change. */
export function cursorAfter(page, plot, event) {
  const { samples, start, end, cursor } = plan(page, plot.dataset.chart);
  if (event.key) {
    const [last, stride] = [samples.length - 1, event.shiftKey ? 10 : 1];
    const index = cursor < 0 ? last : cursor;
    const moves = {
      ArrowLeft: Math.max(0, index - stride),
      ArrowRight: Math.min(last, index + stride),
      Home: 0,
    };
    return ["End", "Escape"].includes(event.key) ? null : samples[moves[event.key]]?.at;
  }
  const { left, width } = plot.querySelector("svg").getBoundingClientRect();
  const share = (event.clientX - left - MARGIN.left) / (width - MARGIN.left - MARGIN.right);
  return start + share * (end - start);
}
