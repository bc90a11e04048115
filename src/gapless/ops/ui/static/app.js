// The page's state, and all that changes it. Every change draws the page again from that state.

import { forgetToken, get, useToken } from "./api.js";
import { charts, cursorAfter, drawCharts } from "./charts.js";
import { fill, h } from "./dom.js";
import { drawWires, flow } from "./flow.js";
import { copied, icon, streamAddress } from "./parts.js";
import { records } from "./records.js";
import { query, streams } from "./streams.js";
import { summary, verdict } from "./summary.js";
import { chosenTable, tables } from "./tables.js";

const POLL_MS = 1000;
const ROWS_MS = 2000;
const COPIED_MS = 2000;
const KEPT_SECONDS = 3600;
const VIEWS = { overview: "Overview", tables: "Tables", streams: "Streams" };
const THEMES = ["auto", "light", "dark"];
const $ = (id) => document.getElementById(id);

const page = {
  state: null, // the server's last answer
  samples: [],
  lost: false,
  locked: null, // or why the token form is shown: "needed" or "wrong"
  view: "overview",
  parameters: {},
  found: {}, // the answer for the tables view or the streams view
  selected: null,
  cursor: null,
  lag: "seconds",
  range: "900",
  theme: localStorage.getItem("theme") ?? "auto",
};

function render() {
  const { state, lost, locked } = page;
  document.documentElement.dataset.theme = page.theme;
  fill($("theme"), icon("theme"), h("span.unseen", "Theme: "), page.theme);
  $("main").classList.toggle("lost", lost);
  $("main").classList.toggle("stale", Boolean(state?.flow.error && state.flow.value));
  if (locked) {
    document.title = "Gapless";
    for (const id of ["project", "tabs", "servers"]) fill($(id));
    return fill($("main"), lock());
  }
  if (!state && !lost) return;
  const [tone, headline] = verdict(page);
  document.title = `${tone === "bad" ? "(!) " : ""}${state ? `${state.project} · ` : ""}Gapless`;
  if (!state) return fill($("main"), summary(page));
  fill($("project"), state.project);
  fill($("tabs"), Object.entries(VIEWS).map(tab));
  fill($("servers"), state.servers.map(server));
  if ($("spoken").dataset.said !== headline) say(($("spoken").dataset.said = headline));
  if (page.view === "streams") return fill($("main"), lost && summary(page), streams(page));
  if (page.view === "tables") return fill($("main"), lost && summary(page), tables(page));
  fill(
    $("main"),
    summary(page),
    flow(page),
    state.flow.value?.length > 0 && charts(page),
    records(page),
  );
  drawWires(page);
  drawCharts(page);
}

function tab([view, text]) {
  return h("a", { href: `#${view}`, "aria-current": page.view === view ? "page" : null }, text);
}

function server({ name, tone, text }) {
  if (page.lost) [tone, text] = ["idle", "unknown"];
  return h(`li.${tone}`, { "data-key": name }, icon(tone), h("b", name), " ", h("span", text));
}

function lock() {
  const input = {
    type: "password",
    name: "token",
    required: "",
    autofocus: "",
    autocomplete: "off",
  };
  return h(
    "form.card.lock",
    { id: "lock", "data-do": "unlock" },
    icon("lock"),
    h("h1", "This page needs its token"),
    h(
      "p.muted",
      "It is the value of ",
      h("code", "GAPLESS_UI_TOKEN"),
      " where the page was started.",
    ),
    h("label", "Token", h("input", input)),
    h("p.bad", { role: "alert" }, page.locked === "wrong" && "That is not the token."),
    h("button.primary", "Open"),
  );
}

function say(text) {
  fill($("spoken"), text);
}

async function refresh({ isUnlocking } = {}) {
  const { value: state, status } = await get("state", { since: page.samples.at(-1)?.at });
  page.locked = status === 401 ? (isUnlocking ? "wrong" : "needed") : null;
  if (page.locked) {
    forgetToken(); // a restart may have changed the token, and the project too
    Object.assign(page, { state: null, samples: [], found: {} });
  }
  page.lost = !state && !page.locked;
  if (state) take(state);
  render();
  // A failed look-up is tried again, unless it was the question that was wrong.
  const { value, isPending, status: lookup, at } = page.found;
  const isDue = page.view === "tables" ? !(Date.now() < at + ROWS_MS) : !value && lookup !== 400;
  if (state && isDue && !isPending) look();
}

function take(state) {
  const newest = page.samples.at(-1)?.at ?? 0;
  const fresh = state.samples.filter(({ at }) => at > newest);
  for (const { points } of fresh) {
    for (const [id, [, rate, behind, seconds]] of Object.entries(points))
      points[id] = { rate, behind, seconds };
  }
  page.samples = [...page.samples, ...fresh].filter(
    ({ at }) => state.now - KEPT_SECONDS < at && at <= state.now,
  );
  page.state = state;
  if (!state.flow.value?.some(({ id }) => id === page.selected)) page.selected = null;
}

async function look() {
  const request = page.state && question();
  if (!request) return;
  const pending = (page.found = { ...page.found, isPending: true });
  const found = await get(...request);
  if (page.found !== pending) return; // the address has changed meanwhile
  page.found = { ...found, at: Date.now(), name: request[1].name };
  render();
  const list = document.querySelector(".card:has(.pages)");
  if (pending.isPaging && list?.getBoundingClientRect().top < 0) list.scrollIntoView();
}

function question() {
  if (page.view === "tables") {
    const name = chosenTable(page);
    return name && ["table", { name, page: page.parameters.page }];
  }
  const { log, stream, until } = query(page);
  if (page.view !== "streams" || !log) return null;
  return stream ? ["history", { log, stream, until }] : ["recent", { log }];
}

function navigate() {
  const [view, parameters] = location.hash.slice(1).split("?");
  const subject = ({ view, parameters: { log, stream, name } }) =>
    JSON.stringify([view, log, stream, name]);
  const before = subject(page);
  page.view = Object.hasOwn(VIEWS, view) ? view : "overview";
  page.parameters = Object.fromEntries(new URLSearchParams(parameters));
  const isPaging = subject(page) === before;
  page.found = isPaging ? { ...page.found, isPaging, isPending: false } : {};
  render();
  $("search")?.reset();
  look();
}

const clicks = {
  select: ({ dataset }) => (page.selected = page.selected === dataset.key ? null : dataset.key),
  choose: ({ dataset, value }) => (page[dataset.setting] = value),
  theme() {
    page.theme = THEMES[(THEMES.indexOf(page.theme) + 1) % THEMES.length];
    localStorage.setItem("theme", page.theme);
  },
  async copy(button) {
    const text = button.firstChild.textContent;
    getSelection().selectAllChildren(button.firstChild);
    let isCopied = true;
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      isCopied = document.execCommand("copy"); // plain HTTP beyond loopback has no `clipboard`
    }
    if (isCopied) getSelection().removeAllRanges();
    clearTimeout(copied.timer);
    const timer = setTimeout(() => {
      copied.text = null;
      render();
    }, COPIED_MS);
    Object.assign(copied, { text, note: isCopied ? "Copied" : "Selected", timer });
    say(`${copied.note}.`);
    render();
  },
};

const submits = {
  search({ log, stream }) {
    const address = streamAddress(log.value, stream.value);
    if (location.hash === address) look();
    else location.hash = address;
  },
  unlock({ token }) {
    useToken(token.value);
    token.value = "";
    refresh({ isUnlocking: true });
  },
};

function moveCursor(event) {
  const plot = event.type === "focusout" ? null : event.target.closest?.(".plot");
  if (!plot && event.key) return;
  const cursor = plot ? cursorAfter(page, plot, event) : null;
  if (cursor === undefined || cursor === page.cursor) return;
  event.preventDefault();
  page.cursor = cursor;
  requestAnimationFrame(render);
}

addEventListener("click", ({ target }) => {
  const button = target.closest("button[data-do]");
  if (!button) return;
  clicks[button.dataset.do](button);
  render();
});
addEventListener("submit", (event) => {
  event.preventDefault();
  submits[event.target.dataset.do](event.target.elements);
});
addEventListener("change", ({ target }) => {
  if (target.name === "log") submits.search(target.form.elements);
});
for (const type of ["pointermove", "keydown", "focusout"]) addEventListener(type, moveCursor);
addEventListener("hashchange", navigate);
addEventListener("resize", render);

async function poll() {
  try {
    if (!page.locked) await refresh();
  } finally {
    setTimeout(poll, document.hidden ? POLL_MS * 10 : POLL_MS);
  }
}

addEventListener("visibilitychange", () => !document.hidden && !page.locked && refresh());
navigate();
poll();
