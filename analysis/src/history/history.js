const { commits, series } = data;
for (const each of series) Object.assign(each, { steps: [], drifts: [], text: `${each.case} ${each.label}`.toLowerCase() });
for (const event of data.events) {
  for (const [index, [previous, commit], culprits, change] of event.steps) {
    // A case that skipped some commits has a range of its own, and the event's is only the likeliest part of it.
    const ownRange = !culprits.length && `${event.range[2]}` !== `${[previous, commit]}` && `${commits[previous]}..${commits[commit]}`;
    const suspects = culprits.length ? event.culprits.map(([info]) => info).filter((info) => culprits.includes(info.commit)) : event.range[1];
    series[index].steps.push({ commit, change, event, suspects, ownRange, bisected: culprits.length > 0, explained: Boolean(event.causes) });
  }
}
for (const [index, from, to, change] of data.drifts) series[index].drifts.push({ from, to, change });

const tone = (change, explained) => (explained ? "unknown" : change > 0 ? "regressed" : "improved");

function pointsOf({ commits: stretches, range: [low, high], times }) {
  const bytes = atob(times);
  const places = stretches.flatMap(([first, count]) => Array.from({ length: count }, (_, at) => first + at));
  const packed = (at) => bytes.charCodeAt(2 * at) + 256 * bytes.charCodeAt(2 * at + 1);
  return places.map((commit, at) => [commit, Math.exp(low + ((high - low) * packed(at)) / 65535)]);
}

// The fitted line and nearly all points: one wild night must not flatten the rest.
function extent(points, fit) {
  const values = points.map(([, value]) => value).sort((a, b) => a - b);
  const spare = Math.floor(values.length / 50);
  const held = [values[spare], values.at(-1 - spare), ...fit.map(([, value]) => value)].map(Math.log);
  const [low, high] = [Math.min(...held), Math.max(...held)];
  const margin = Math.max(0.01, (high - low) / 6);
  return [low - margin, high + margin];
}

const short = (commit) => (/^[0-9a-f]{40,}$/.test(commit) ? commit.slice(0, 12) : commit);
const commitText = ({ commit, subject, author, url, page }) => [
  url ? html("a", { href: url }, html("code", {}, short(commit))) : html("code", {}, short(commit)),
  subject && ` ${subject}`,
  author && html("span", { class: "soft" }, `, by ${author}`),
  data.served && page && [" · ", html("a", { href: `culprits/${encodeURIComponent(page)}` }, "its findings")],
];
const runLink = (commit) => data.served && data.runs[commit] && [" · ", html("a", { href: `/runs/${encodeURIComponent(data.runs[commit])}` }, `run ${data.runs[commit]}`)];

// A plot is drawn about as wide as it is shown, so that a phone does not shrink its text.
const WIDTH = Math.max(280, Math.min(600, byId("cases").clientWidth - 26));

function plot(caption, points, format, { fit = [], steps = [], changes = [], sought }, ...below) {
  const [LEFT, RIGHT, TOP, BOTTOM] = [66, WIDTH - 6, 16, 146];
  const [low, high] = extent(points, fit);
  const x = (commit) => +(LEFT + ((RIGHT - LEFT) * (commit + 0.5)) / commits.length).toFixed(1);
  const y = (value) => +Math.max(TOP, Math.min(BOTTOM, BOTTOM - ((BOTTOM - TOP) * (Math.log(value) - low)) / (high - low))).toFixed(1);
  const upright = (commit) => `M${x(commit)} ${TOP}V${BOTTOM}`;
  const grid = [0.125, 0.5, 0.875].map((part) => Math.exp(low + part * (high - low))).map((value) => [
    svg("path", { class: "grid", d: `M${LEFT} ${y(value)}H${RIGHT}` }),
    svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  let labelled = -Infinity;
  const marks = steps.map(({ commit, change, explained }) => {
    const fits = x(commit) - labelled > 48;
    if (fits) labelled = x(commit);
    return svg("g", { class: tone(change, explained) },
      svg("path", { class: "step", d: upright(commit) }),
      fits && svg("text", { class: "toned", x: Math.min(x(commit), RIGHT - 20), y: TOP - 4, "text-anchor": "middle" }, percent(change)));
  });

  const cursor = svg("circle", { class: "mark info", r: 0 });
  const readout = html("div", { class: "readout" });
  const pointermove = ({ clientX }) => {
    const box = picture.getBoundingClientRect();
    const distance = ([commit]) => Math.abs(x(commit) - ((clientX - box.left) * WIDTH) / box.width);
    const [commit, value] = points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    fill(cursor, { cx: x(commit), cy: y(value), r: 3 }, []);
    const here = [
      ...steps.filter((step) => step.commit === commit).map((step) => `step of ${percent(step.change)}`),
      ...changes.filter(([at]) => at === commit).map(([, what]) => what),
    ];
    readout.textContent = [commits[commit], data.subjects[commit], format(value), ...here].filter(Boolean).join(" · ");
    fill(readout, {}, [runLink(commit)]);
  };
  const picture = svg("svg", { viewBox: `0 0 ${WIDTH} ${BOTTOM + 16}`, role: "img", pointermove, pointerdown: pointermove }, grid,
    svg("text", { x: LEFT, y: BOTTOM + 14 }, commits[0]),
    svg("text", { x: RIGHT, y: BOTTOM + 14, "text-anchor": "end" }, commits.at(-1)),
    svg("path", { class: "points", style: `stroke-width:${points.length > 500 ? 1.5 : points.length > 100 ? 2.5 : 4}`, d: points.map(([commit, value]) => `M${x(commit)} ${y(value)}h0`).join("") }),
    changes.map(([commit]) => svg("path", { class: "environment", d: upright(commit) })),
    sought >= 0 && svg("path", { class: "sought", d: upright(sought) }),
    marks,
    svg("polyline", { class: "fit", points: fit.map(([commit, value]) => `${x(commit)},${y(value)}`).join(" ") }),
    cursor);
  return html("figure", {}, html("figcaption", {}, caption), picture, readout, below);
}

// The view is the page's query: case, search, order, event, events and shown. `filter` is the server's.
let view;
function address(changes) {
  const query = new URLSearchParams(view);
  for (const [name, value] of Object.entries(changes)) value ? query.set(name, value) : query.delete(name);
  return `${location.href.split(/[?#]/)[0]}?${query}`.replace(/\?$/, "");
}
function changeView(changes, isNewStep) {
  history[isNewStep ? "pushState" : "replaceState"](null, "", address(changes));
  draw();
}

function stepItem({ commit, change, event, suspects, ownRange, bisected, explained }) {
  const cause = suspects.length === 1 || bisected ? suspects.map((info, at) => [at > 0 && "; ", commitText(info)])
    : html("a", { href: address({ event: event.id, search: "", shown: "" }) }, html("code", {}, event.heading));
  const how = bisected ? " culprit " : suspects.length > 1 ? ` one of ${number(suspects.length)} commits, ` : " at ";
  return html("li", {}, html("span", { class: `toned ${tone(change, explained)}` }, percent(change)),
    ownRange ? [" in ", html("code", {}, ownRange)] : [how, cause],
    event.causes && html("span", { class: "soft" }, ` (${event.causes})`), runLink(commit));
}

// The place of the commit that the search names, or -1.
let sought = -1;
function casePlot(each) {
  const tag = (kind, text) => [" ", html("span", { class: `tag ${kind}` }, text)];
  const caption = [
    html("a", { class: "name", href: address({ case: each.case, filter: "", event: "", search: "", shown: "" }) }, each.case),
    each.label && tag("", each.label),
    each.drifts.map(({ change }) => tag(tone(change), `drift ${percent(change)}`)),
  ];
  const list = (steps) => html("ul", { class: "step-list" }, steps.map(stepItem));
  const steps = [...each.steps].reverse();
  const older = steps.length > 4 && html("details", {}, html("summary", {}, `${number(steps.length - 3)} earlier steps`), list(steps.splice(3)));
  return plot(caption, pointsOf(each), duration, { ...each, sought }, list(steps), older);
}

// An entry of `members` starts with a series and ends with its change.
function eventRow({ id, heading, commit, what, causes, members, culprits = [], range }) {
  const choose = { event: id, search: "", shown: "" };
  const click = (press) => {
    if (press.target.closest("a:not(.heading), details") || press.ctrlKey || press.metaKey) return;
    press.preventDefault();
    changeView(choose, true);
    byId("cases").scrollIntoView();
    byId("group").focus({ preventScroll: true });
  };
  const names = [...new Set(members.map(([index]) => series[index].case))];
  const families = names.length === 1 ? names : [...new Set(names.map((name) => name.split("/")[0]))];
  const sum = members.reduce((total, member) => total + Math.log1p(member.at(-1)), 0);
  const list = (infos) => html("ul", {}, infos.map((info) => html("li", {}, commitText(info))));
  const [rangeText, candidates] = range ?? [];
  const saysMore = Boolean(range && (candidates.length !== 1 || candidates[0].subject));
  return html("tr", { click }, html("td", {},
    html("a", { class: "heading", href: address(choose) }, html("code", {}, heading)), " ",
    html("span", { class: `tag ${tone(sum, causes)}` }, causes ? "environment" : sum > 0 ? "slower" : "faster"), " ", what, runLink(commit),
    causes && html("div", { class: "toned unknown" }, causes),
    culprits.map(([info, steps]) => html("div", {}, html("b", {}, steps < members.length ? `Culprit of ${number(steps)} ${steps > 1 ? "cases" : "case"}: ` : "Culprit: "), commitText(info))),
    saysMore && (candidates.length > 5
      ? html("details", { open: view.get("event") === id ? "" : null }, html("summary", {}, rangeText), list(candidates))
      : [html("div", { class: "soft" }, rangeText), list(candidates)]),
    html("div", { class: "name soft" }, families.slice(0, 3).join(", "), families.length > 3 && ` and ${families.length - 3} more`)));
}

// An id names a commit, and not a place in the list, so that a link outlasts the next night.
const taken = new Map();
const events = data.events.map((event) => {
  const name = commits[event.commit];
  taken.set(name, (taken.get(name) ?? 0) + 1);
  return Object.assign(event, { id: taken.get(name) > 1 ? `${name}.${taken.get(name)}` : name, members: event.steps });
}).reverse();
for (const [sign, id] of [[-1, "drift-faster"], [1, "drift-slower"]]) {
  const members = data.drifts.filter((drift) => drift[3] * sign > 0);
  if (!members.length) continue;
  const what = `${number(members.length)} ${members.length > 1 ? "cases" : "case"} with no step to blame, by up to ${percent(members[0][3])}`;
  events.unshift({ id, heading: "slow drift", what, members });
}

// The cases that a search finds. A commit finds those with a step that may be due to it.
function find(cases, query) {
  const matches = matcher(query);
  const byWords = cases.filter((each) => each.text.includes(query.toLowerCase()) || matches(each.text));
  const looksLikeHash = /^[0-9a-f]{7,64}$/i.test(query);
  const isIt = (commit) => commit === query || (looksLikeHash && commit.startsWith(query.toLowerCase().slice(0, 12)));
  if (byWords.length || !(looksLikeHash || commits.some(isIt))) return { found: byWords };
  const at = commits.findIndex(isIt);
  const found = cases.filter(({ steps }) => steps.some(({ suspects }) => suspects.some(({ commit }) => isIt(commit))));
  if (found.length) return { found, at, remark: "These cases have a step that may be due to this commit." };
  return { found: cases, at, remark: `No step is put down to this commit. ${at >= 0 ? "A dotted line marks it." : "It has no time in this history."}` };
}

const showPlots = pager(byId("plots"), byId("plot-count"), 12, casePlot, (shown) => {
  view.set("shown", shown);
  history.replaceState(null, "", address({}));
});
const showEvents = events.length && pager(byId("event-rows"), byId("event-count"), 8, eventRow);

function draw() {
  view = new URLSearchParams(location.search);
  const [only, filter, query] = ["case", "filter", "search"].map((name) => view.get(name) ?? "");
  const select = (id, name) => {
    byId(id).value = view.get(name);
    byId(id).selectedIndex = Math.max(0, byId(id).selectedIndex);
    return byId(id).value;
  };
  const ofCase = (each) => data.served || !only || each.case === only;
  const narrowed = only ? ["Only the case ", only] : data.served && filter && ["Only the cases that match ", filter];
  byId("narrowed").hidden = !narrowed;
  if (narrowed) byId("narrowed").replaceChildren(narrowed[0], html("code", {}, narrowed[1]), ". ", html("a", { href: address({ case: "", filter: "" }) }, "Show all cases"));

  if (showEvents) {
    const own = events.filter(({ members }) => members.some(([index]) => ofCase(series[index])));
    const size = ({ commit, members }) => (commit == null ? Infinity : members.length);
    showEvents(select("event-order", "events") === "size" ? sorted(own, size, true) : own, byId("event-rows").children.length);
  }

  const event = events.find(({ id }) => id === view.get("event"));
  const sizes = event && new Map(event.members.map((member) => [series[member[0]], Math.abs(Math.log1p(member.at(-1)))]));
  Object.assign(byId("group"), { hidden: !event, textContent: `${event?.heading} ✕` });
  if (byId("search").value !== query) byId("search").value = query;
  const { found, at = -1, remark = "" } = find(series.filter((each) => ofCase(each) && (!event || sizes.has(each))), query.trim());
  sought = at;
  Object.assign(byId("sought"), { hidden: !remark, textContent: remark });
  const size = ({ change }) => Math.abs(Math.log1p(change));
  const key = {
    change: (each) => sizes?.get(each) ?? Math.max(0, ...each.steps.map(size), ...each.drifts.map(size)),
    recent: (each) => each.steps.at(-1)?.commit,
  }[select("order", "order")];
  showPlots(key ? sorted(found, key, true) : found, Number(view.get("shown")) || 0);
}

for (const [label, means] of data.overall) {
  const points = means.map((mean, commit) => [commit, mean]).filter(([, mean]) => mean != null);
  byId("overall").append(plot(html("b", {}, label), points, (ratio) => percent(ratio - 1), {}));
}
for (const [id, name] of [["search", "search"], ["order", "order"], ["event-order", "events"]]) {
  byId(id)?.addEventListener("input", ({ target }) => changeView({ [name]: target.value, shown: "" }));
}
byId("group").addEventListener("click", () => changeView({ event: "", shown: "" }, true));
addEventListener("popstate", draw);
draw();
