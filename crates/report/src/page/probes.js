// Probed kernels: what was found, and their source and code with the counts beside each line.

function probeColumns({ total }) {
  const number = (value) => (value ? count(value) : "");
  if (total.instructions) {
    return [
      ["Executed", (row) => number(row.instructions)],
      ["Share", (row) => (row.instructions ? percent(row.instructions / total.instructions) : "")],
      ["Lanes", (row) => (row.vector_instructions ? percent(row.lanes / row.vector_instructions / 64) : "")],
      ["FLOPs", (row) => number(row.flops)],
    ];
  }
  const keys = { Accesses: "accesses", "Cache lines": "cache_lines", "At best": "ideal_cache_lines", Conflicts: "conflict_cycles" };
  return Object.entries(keys).map(([label, key]) => [label, (row) => number(row[key])]);
}

const heat = (row) => row.instructions + Math.max(row.accesses, row.cache_lines) + row.conflict_cycles;

// `label` gives a row's place and text, and `more` what a click shows beneath it.
function listing(probed, title, rows, label, more) {
  const columns = probeColumns(probed);
  const hottest = rows.reduce((most, row) => Math.max(most, heat(row)), 1);
  const draw = (row, [place, text], isCode) => {
    const figures = columns.map(([, show]) => element("td", {}, show(row)));
    const line = element("tr", {}, ...figures, element("td", { className: "faint" }, place), element("td", { className: "source" }, text));
    if (isCode) line.className = "code";
    else line.style.setProperty("--heat", `${Math.round((heat(row) / hottest) * 45)}%`);
    return line;
  };
  const lines = rows.map((row) => {
    const line = draw(row, label(row));
    if (!more || !heat(row)) return line;
    let opened = [];
    const onclick = () => {
      opened.forEach((each) => each.remove());
      opened = opened.length ? [] : more(row).map((code) => draw(code, codeLabel(code), true));
      line.after(...opened);
    };
    return Object.assign(line, { className: "opens", tabIndex: 0, onclick, onkeydown: (event) => event.key == "Enter" && onclick() });
  });
  const headings = [...columns.map(([name]) => element("th", {}, name)), element("th"), element("th", { className: "text" }, title)];
  const table = element("table", { className: "listing" }, element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...lines));
  return element("div", { className: "scroll" }, table);
}

const codeLabel = (code) => [`0x${code.address.toString(16)}`, code.text];

function drawProbed(probed, index) {
  const overview = data.overviews[index].trimEnd().split("\n");
  const parts = overview.map((line) => element("p", {}, line.replace(/^\* /, "• ")));
  if (heat(probed.total)) {
    const fileHeat = (file) => probed.lines.reduce((sum, line) => sum + (line.file == file ? heat(line) : 0), 0);
    const files = [...new Set(probed.lines.map((line) => line.file))].sort((a, b) => fileHeat(b) - fileHeat(a));
    const codeOf = (line) => probed.code.filter((code) => code.file == line.file && code.line == line.line);
    for (const file of files) {
      const lines = probed.lines.filter((line) => line.file == file);
      parts.push(listing(probed, file, lines, (line) => [String(line.line), line.text ?? ""], codeOf));
    }
    const code = element("details", { open: !files.length }, element("summary", {}, "Instructions"));
    const fill = () => code.open && code.children.length == 1 && code.append(listing(probed, "Code", probed.code, codeLabel));
    parts.push(Object.assign(code, { ontoggle: fill }));
    fill();
  }
  const hint = probed.lines.length && heat(probed.total) && faint("Click a line for its instructions");
  section(`probe-${index}`, `Inside ${probed.short_name}`, [hint], ...parts);
}
