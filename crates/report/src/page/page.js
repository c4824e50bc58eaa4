// The page, from top to bottom.

function drawHeader() {
  document.title = printable(`${report.trace} - wavetap`);
  const command = report.processes[0]?.command.join(" ").slice(0, 300);
  const models = [...new Set(report.gpus.map((gpu) => gpu.product || gpu.architecture))];
  const facts = [command, report.host, ...models, report.producer, data.filter].filter(Boolean);
  const doubts = [
    report.simulated && "GPU times are simulated.",
    report.lost.length && "Some records were lost: see the notes.",
    report.warnings.length && "The trace is not whole: see the notes.",
  ];
  document.querySelector("header").append(
    element("h1", {}, element("b", {}, "wavetap"), report.trace),
    element("p", { className: "faint" }, facts.join(" · ")),
    element("p", {}, data.headline.replaceAll("\n", " "), element("span", { className: "alert" }, doubts.filter(Boolean).join(" "))),
  );
}

function drawFindings() {
  const findings = report.findings.map((finding) => {
    const cost = faint(` ${duration(finding.cost_ns)}, ${percent(finding.share)} of the working time`);
    const title = element("p", {}, element("b", {}, finding.title), cost);
    return element("div", { className: "finding" }, title, element("p", {}, `${finding.message} ${finding.remedy}`));
  });
  const remarks = data.remarks.map((text) => element("p", {}, text));
  if (report.gpus.length) section("findings", findings.length || report.probes.length ? "Findings" : "Findings: none", [], ...findings, ...remarks);
}

function drawRanks() {
  const times = [["Kernel time", "kernel_ns", duration], ["In collectives", "wait_ns", duration], ["Behind", "lag_ns", duration]];
  table("ranks", "Ranks", report.job.ranks, [["Host", "host"], ["Rank", "rank", count], ["Kernels", "kernels", count], ...times]);
  document.querySelector("#ranks .top")?.after(element("p", {}, data.verdict));
}

function drawTables() {
  const times = [
    ["Calls", "calls", count],
    ["Total", "total_ns", duration],
    ["Mean", "mean_ns", duration],
    ["p50", "p50_ns", duration],
    ["p99", "p99_ns", duration],
  ];
  const spread = ["Durations", "spread", (_, row) => bars(row.histogram, 96, 16)];
  const more = (row, text) => [element("code", {}, row.name), text && element("p", { className: "faint" }, text), histogram(row)];
  const timed = (key, title, columns, describe = () => "") => {
    const [all, histograms] = data.tables[key];
    const rows = report[key].map((row, index) => ({ ...row, histogram: histograms[index], spread: row.max_ns / (row.min_ns || 1) }));
    table(key, title, rows, [...columns, spread], (row) => more(row, describe(row)), all);
  };
  const resources = (kernel) =>
    kernel.vector_registers &&
    `${kernel.vector_registers} VGPRs, ${kernel.accumulation_registers} AGPRs, ${kernel.scalar_registers} SGPRs, ` +
      `${bytes(kernel.lds_bytes)} of LDS, ${bytes(kernel.scratch_bytes)} of scratch, workgroups of ${kernel.workgroup_size}.` +
      (kernel.occupancy_limit ? ` Occupancy is limited by ${kernel.occupancy_limit}.` : "");
  timed("kernels", "Kernels", [["Name", "short_name"], ...times, ["Occupancy", "occupancy", percent]], resources);
  timed("ranges", "Ranges and constructs", [
    ["Name", "name"],
    ["Count", "calls", count],
    ["GPU time", "gpu_ns", duration],
    ["Kernels", "kernels", count],
    ["Copies", "copies", count],
    ["Host time", "total_ns", duration],
    ...times.slice(2),
  ]);
  timed("functions", "Calls", [["Name", "name"], ...times]);

  const amounts = [["Count", "calls", count], times[1], ["Bytes", "bytes", bytes]];
  const bandwidth = ["Bandwidth", "bytes_per_second", (rate) => (rate == null ? "-" : `${bytes(rate)}/s`)];
  table("copies", "Copies", report.copies, [["Direction", "direction"], ...amounts, bandwidth]);
  table("memory", "Memory", report.memory, [["Operation", "operation"], ...amounts]);
  const parts = { Kernels: "kernel_ns", Copies: "copy_ns", "Filtered out": "other_ns", Idle: "idle_ns", "Idle between work": "idle_between_ns" };
  const part = ([label, key]) => [label, key, (time) => `${duration(time)} (${percent(time / wall)})`];
  const used = Object.entries(parts).filter(([, key]) => key != "other_ns" || data.filter);
  const gpus = report.gpus.map((gpu) => ({ ...gpu, label: `GPU ${gpu.gpu} (node ${gpu.node})` }));
  table("gpus", `Wall time: ${duration(report.wall_ns)}`, gpus, [["GPU", "label"], ...used.map(part)]);
  const columns = [["What the host did", "host"], ["Then", "next"], ["GPU", "gpu", count], ["Length", "duration_ns", duration], ["At", "start_ns", instant]];
  const next = (name) => (name == null ? "a copy" : (report.kernels.find((row) => row.name == name)?.short_name ?? name));
  table("gaps", "Longest idle gaps", report.gaps.map((gap) => ({ ...gap, next: next(gap.next_kernel) })), columns, (gap) => {
    const [start, margin] = [gap.start_ns - report.start_ns, gap.duration_ns / 4];
    zoomTo(start - margin, start + gap.duration_ns + margin);
    document.getElementById("timeline")?.scrollIntoView();
  });
}

function drawNotes() {
  const lines = [data.caveats, ...report.warnings, ...report.notes.filter((note) => !data.remarks.includes(note))].flatMap((text) => text.trimEnd().split("\n"));
  section("notes", "Notes", [], ...lines.map((line) => element("p", { className: "lines" }, line)));
}

drawHeader();
if (report.job) drawRanks();
drawFindings();
if (report.gpus.length) drawUsage();
if (data.lanes.length) drawTimeline();
if (data.flames.length) drawFlames();
report.probes.forEach(drawProbed);
drawTables();
drawNotes();
onresize = matchMedia("(prefers-color-scheme: dark)").onchange = () => zoomTo(view.from, view.to);
zoomTo(0, wall);
