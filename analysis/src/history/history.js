const { commits, series } = data;
for (const each of series) Object.assign(each, { steps: [], drifts: [], text: `${each.case} ${each.label}`.toLowerCase() });
for (const event of data.events) {
  for (const [index, commit, change] of event.steps) series[index].steps.push({ commit, change, explained: Boolean(event.causes) });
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

function plot(caption, points, format, { fit = [], steps = [], changes = [] }) {
  const [WIDTH, LEFT, RIGHT, TOP, BOTTOM] = [600, 66, 594, 16, 146];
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
    readout.textContent = [commits[commit], format(value), ...here].join(" · ");
  };
  const picture = svg("svg", { viewBox: `0 0 ${WIDTH} ${BOTTOM + 16}`, role: "img", pointermove }, grid,
    svg("text", { x: LEFT, y: BOTTOM + 14 }, commits[0]),
    svg("text", { x: RIGHT, y: BOTTOM + 14, "text-anchor": "end" }, commits.at(-1)),
    svg("path", { class: "points", style: `stroke-width:${points.length > 500 ? 1.5 : points.length > 100 ? 2.5 : 4}`, d: points.map(([commit, value]) => `M${x(commit)} ${y(value)}h0`).join("") }),
    changes.map(([commit]) => svg("path", { class: "environment", d: upright(commit) })),
    marks,
    svg("polyline", { class: "fit", points: fit.map(([commit, value]) => `${x(commit)},${y(value)}`).join(" ") }),
    cursor);
  return html("figure", {}, html("figcaption", {}, caption), picture, readout);
}

function casePlot(each) {
  const tag = (kind, text) => [" ", html("span", { class: `tag ${kind}` }, text)];
  const caption = [
    html("span", { class: "name" }, each.case),
    each.label && tag("", each.label),
    each.drifts.map(({ change }) => tag(tone(change), `drift ${percent(change)}`)),
  ];
  return plot(caption, pointsOf(each), duration, each);
}

const showPlots = pager(byId("plots"), byId("plot-count"), 12, casePlot);
let group = null;
function refreshPlots() {
  const size = ({ change }) => Math.abs(Math.log1p(change));
  const keys = {
    change: (each) => group?.sizes.get(each) ?? Math.max(0, ...each.steps.map(size), ...each.drifts.map(size)),
    recent: (each) => each.steps.at(-1)?.commit,
  };
  const matches = matcher(byId("search").value);
  const chosen = series.filter((each) => (!group || group.sizes.has(each)) && matches(each.text));
  const key = keys[byId("order").value];
  Object.assign(byId("group"), { hidden: !group, textContent: `${group?.title} ✕` });
  showPlots(key ? sorted(chosen, key, true) : chosen);
}

// An entry of `members` starts with a series and ends with its change.
function eventRow({ title, what, causes, members }) {
  const click = () => {
    group = { title, sizes: new Map(members.map((member) => [series[member[0]], Math.abs(Math.log1p(member.at(-1)))])) };
    byId("search").value = "";
    refreshPlots();
    byId("cases").scrollIntoView();
  };
  const names = [...new Set(members.map(([index]) => series[index].case))];
  const families = names.length === 1 ? names : [...new Set(names.map((name) => name.split("/")[0]))];
  const sum = members.reduce((total, member) => total + Math.log1p(member.at(-1)), 0);
  return html("tr", { tabindex: 0, click, keydown: ({ key }) => key === "Enter" && click() },
    html("td", { style: "white-space:nowrap" }, html("code", {}, title)),
    html("td", {}, html("span", { class: `tag ${tone(sum, causes)}` }, causes ? "environment" : sum > 0 ? "slower" : "faster")),
    html("td", {}, what, causes && html("div", { class: "toned unknown" }, causes),
      html("div", { class: "name soft" }, families.slice(0, 3).join(", "), families.length > 3 && ` and ${families.length - 3} more`)));
}

const events = data.events.map((event) => ({ ...event, title: commits[event.commit], members: event.steps })).reverse();
for (const sign of [-1, 1]) {
  const members = data.drifts.filter((drift) => drift[3] * sign > 0);
  if (!members.length) continue;
  const what = `${number(members.length)} ${members.length > 1 ? "cases" : "case"} with no step to blame, by up to ${percent(members[0][3])}`;
  events.unshift({ title: "slow drift", what, members });
}
if (events.length) {
  const show = pager(byId("event-rows"), byId("event-count"), 8, eventRow);
  const size = ({ commit, members }) => (commit == null ? Infinity : members.length);
  const refresh = () => show(byId("event-order").value === "size" ? sorted(events, size, true) : events);
  byId("event-order").addEventListener("input", refresh);
  refresh();
}

for (const [label, means] of data.overall) {
  const points = means.map((mean, commit) => [commit, mean]).filter(([, mean]) => mean != null);
  byId("overall").append(plot(html("b", {}, label), points, (ratio) => percent(ratio - 1), {}));
}
for (const id of ["search", "order"]) byId(id).addEventListener("input", refreshPlots);
byId("group").addEventListener("click", () => {
  group = null;
  refreshPlots();
});
refreshPlots();
