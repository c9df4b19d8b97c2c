"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

// Children that are strings become text nodes, so nothing from the data is ever parsed as markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""));
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const number = (value) => value.toLocaleString("en-US");
const percent = (change) => (change == null ? "" : `${change < 0 ? "-" : "+"}${Math.abs(100 * change).toFixed(1)}%`);

function scaled(value, units) {
  if (value == null) return "";
  const power = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log10(value) / 3)));
  return `${(value / 1000 ** power).toPrecision(4)} ${units[power]}`;
}
const duration = (ns) => scaled(ns, ["ns", "µs", "ms", "s"]);

// Every word must occur; a word after a minus must not.
function matcher(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) =>
    words.every((word) => (word.length > 1 && word[0] === "-" ? !text.includes(word.slice(1)) : text.includes(word)));
}

// Missing values go last in either direction.
function sorted(items, key, descending) {
  const keyed = items.map((item) => [key(item), item]);
  keyed.sort(([a], [b]) => (a == null || b == null ? (a == null) - (b == null) : ((a > b) - (a < b)) * (descending ? -1 : 1)));
  return keyed.map(([, item]) => item);
}

// Draws a long list a page at a time. Returns the function that sets its items.
function pager(list, footer, size, draw) {
  let items = [];
  let shown = 0;
  function more() {
    list.append(...items.slice(shown, shown + size).map(draw));
    shown = Math.min(items.length, shown + size);
    const count = items.length ? `${number(shown)} of ${number(items.length)}` : "Nothing matches";
    footer.replaceChildren(count, shown < items.length ? html("button", { click: more }, "Show more") : "");
  }
  return (next) => {
    [items, shown] = [next, 0];
    list.replaceChildren();
    more();
  };
}

// The clipboard API is missing on plain http, which is how a coordinator is often reached.
document.addEventListener("click", ({ target }) => {
  if (!target.matches(".command button")) return;
  getSelection().selectAllChildren(target.previousElementSibling);
  if (document.execCommand("copy")) target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});
