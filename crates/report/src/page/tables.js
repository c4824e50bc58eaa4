// Tables that sort, filter, and open a row to show more.

function bars(counts, width, height) {
  const make = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const [svg, path] = [make("svg"), make("path")];
  const [most, step] = [Math.max(1, ...counts), width / Math.max(counts.length, 8)];
  const bar = (number, index) => {
    const tall = number && Math.max(1, (number / most) * height);
    return `M${index * step} ${height}v${-tall}h${step * 0.85}v${tall}z`;
  };
  path.setAttribute("d", counts.map(bar).join(""));
  svg.setAttribute("width", width);
  svg.setAttribute("height", height);
  svg.append(path);
  return svg;
}

function histogram(row) {
  if (row.min_ns == null) return null;
  const marks = row.histogram.length > 1 ? [row.min_ns, Math.sqrt(row.min_ns * row.max_ns), row.max_ns] : [row.min_ns];
  const axis = element("div", {}, ...marks.map((time) => faint(duration(time))));
  const caption = faint(`Durations on a logarithmic scale. The tallest bar is ${count(Math.max(...row.histogram))}.`);
  return element("div", { className: "large" }, bars(row.histogram, 480, 90), axis, caption);
}

// A column is its heading, the key of its value, and for a number how to show it.
// `open` acts on a click, and may give what to show beneath the row.
function table(id, title, rows, columns, open, all = rows.length) {
  if (!rows.length) return;
  const body = element("tbody");
  const search = element("input", { type: "search", placeholder: "Filter by name", oninput: fill });
  const className = (show) => (show ? "" : "text");
  const lines = rows.map((row) => {
    const cells = columns.map(([, key, show]) =>
      element("td", { className: className(show) }, show ? show(row[key], row) : row[key]),
    );
    const line = element("tr", {}, ...cells);
    if (open) {
      Object.assign(line, { className: "opens", tabIndex: 0, onclick: () => toggle(line, row) });
      line.onkeydown = (event) => event.key == "Enter" && line.click();
    }
    return { row, line };
  });

  function toggle(line, row) {
    if (line.nextSibling?.className == "detail") return line.nextSibling.remove();
    const content = open(row);
    if (!content) return;
    line.after(element("tr", { className: "detail" }, element("td", { colSpan: columns.length }, ...content)));
  }

  function fill() {
    const wanted = search.value.toLowerCase();
    const shown = lines.filter(({ row }) => (row.name ?? "").toLowerCase().includes(wanted));
    body.replaceChildren(...shown.map(({ line }) => line));
  }

  const headings = columns.map(([label, key, show]) => {
    const heading = element("th", { className: className(show) }, button(label, "Sort", sort));
    function sort() {
      const before = heading.getAttribute("aria-sort");
      const ascending = before ? before == "descending" : !show;
      headings.forEach((other) => other.removeAttribute("aria-sort"));
      heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
      const order = (a, b) => (show ? (a ?? -1) - (b ?? -1) : (a ?? "").localeCompare(b ?? "", "en", { numeric: true }));
      lines.sort((a, b) => order(a.row[key], b.row[key]) * (ascending ? 1 : -1));
      fill();
    }
    return heading;
  });
  fill();
  const head = element("thead", {}, element("tr", {}, ...headings));
  const tools = [all > rows.length && faint(`The largest ${count(rows.length)} of ${count(all)}`), "name" in rows[0] && search];
  section(id, title, tools, element("div", { className: "scroll" }, element("table", {}, head, body)));
}
