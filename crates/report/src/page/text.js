// Elements, numbers and names.

const data = JSON.parse(document.getElementById("data").textContent);
const report = data.report;

// Spells out what would be invisible, or would reorder the line.
function printable(text) {
  const hidden = /[\0-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069]/g;
  return String(text).replace(hidden, (found) => `\\u{${found.charCodeAt(0).toString(16)}}`);
}

// Strings among the children become text, never markup.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean).map((child) => (child instanceof Node ? child : printable(child))));
  return made;
}

function section(id, title, tools, ...children) {
  const top = element("div", { className: "top" }, element("h2", {}, title), ...tools);
  const made = element("section", { id }, top, ...children);
  document.querySelector("main").append(made);
  return made;
}

const faint = (text) => element("span", { className: "faint" }, text);
const button = (label, title, onclick) => element("button", { title, onclick }, label);

function scaled(value, units) {
  if (value == null) return "-";
  let unit = 0;
  for (; value >= 999.5 && unit + 1 < units.length; unit++) value /= 1000;
  return `${value.toFixed(unit == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2)} ${units[unit]}`;
}

const duration = (ns) => scaled(ns, ["ns", "µs", "ms", "s"]);
const bytes = (size) => scaled(size, ["B", "kB", "MB", "GB", "TB"]);
const count = (number) => number.toLocaleString("en");
const instant = (ns) => `${(ns / 1e9).toFixed(6)} s`;

function percent(share) {
  if (share == null) return "-";
  return share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`;
}

// The same name has the same hue everywhere.
function hue(name) {
  let hash = 0;
  for (const character of name) hash = (hash * 31 + character.codePointAt(0)) % 359;
  return hash;
}

function showTip(event, lines) {
  const tip = document.getElementById("tip");
  tip.hidden = !lines;
  if (!lines) return;
  tip.textContent = lines.map(printable).join("\n");
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight)}px`;
}
