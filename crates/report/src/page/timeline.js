// Utilization over the whole report, and a timeline of any part of it.

const LABELS = 190;
const AXIS = 22;
const wall = Math.max(report.wall_ns, 1);
// What the timeline shows, in nanoseconds since the report's start.
const view = { from: 0, to: wall };
const painters = [];

function zoomTo(from, to) {
  const length = Math.min(wall, Math.max(to - from, 100));
  view.from = Math.max(0, Math.min(from, wall - length));
  view.to = view.from + length;
  painters.forEach((paint) => paint());
}

// `place` is the part of the width that stays where it is.
function zoomBy(factor, place = 0.5) {
  const fixed = view.from + (view.to - view.from) * place;
  const length = Math.max((view.to - view.from) * factor, 100);
  zoomTo(fixed - length * place, fixed + length * (1 - place));
}

function panBy(widths) {
  const shift = (view.to - view.from) * widths;
  zoomTo(view.from + shift, view.to + shift);
}

const color = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

// Where an event is: across the plot from 0 to 1, and in pixels beneath the axis.
function placeOf(event) {
  const box = event.currentTarget.getBoundingClientRect();
  return [(event.clientX - box.left - LABELS) / (box.width - LABELS), event.clientY - box.top - AXIS];
}

// Clears the canvas and draws its axis. Gives its context and the plot's width.
function prepare(canvas, height, from, to) {
  const ratio = devicePixelRatio;
  canvas.style.height = `${AXIS + height}px`;
  const width = Math.max(canvas.clientWidth - LABELS, 1);
  [canvas.width, canvas.height] = [(LABELS + width) * ratio, (AXIS + height) * ratio];
  const pen = canvas.getContext("2d");
  pen.scale(ratio, ratio);
  pen.font = "11px system-ui, sans-serif";
  pen.textBaseline = "middle";
  const rough = ((to - from) * 110) / width;
  const power = 10 ** Math.max(0, Math.floor(Math.log10(rough)));
  const step = [1, 2, 5, 10].map((digit) => digit * power).find((size) => size >= rough) ?? rough;
  const first = Math.ceil((report.start_ns + from) / step) * step;
  const decimals = Math.max(0, 9 - Math.floor(Math.log10(step)));
  for (let index = 0; index * step <= to - from; index++) {
    const time = first + index * step;
    const x = LABELS + ((time - report.start_ns - from) / (to - from)) * width;
    pen.fillStyle = color("line");
    pen.fillRect(x, 4, 1, AXIS + height);
    pen.fillStyle = color("faint");
    pen.fillText(`${(time / 1e9).toFixed(decimals)} s`, x + 4, 10);
  }
  return [pen, width];
}

function drawUsage() {
  const gpus = report.gpus.slice(0, data.usage.length);
  const ROW = gpus.length > 4 ? 40 : 60;
  const canvas = element("canvas");
  const key = (name, label) => element("span", { className: "key", style: `--color: var(--${name})` }, label);
  const tools = [key("kernel", "Kernels"), key("copy", "Copies"), faint("Drag to show a stretch below")];
  section("usage", gpus.length < report.gpus.length ? `Utilization of the first ${gpus.length} GPUs` : "Utilization", tools, canvas);
  painters.push(() => {
    const [pen, width] = prepare(canvas, ROW * gpus.length, 0, wall);
    gpus.forEach((gpu, row) => {
      const [top, tall, step] = [AXIS + row * ROW, ROW - 6, (data.bin_ns / wall) * width];
      pen.fillStyle = color("ink");
      pen.fillText(printable(`GPU ${gpu.gpu} (node ${gpu.node})`), 0, top + 9);
      pen.fillStyle = color("faint");
      pen.fillText(`Kernels ${percent(gpu.kernel_ns / wall)}, idle ${percent(gpu.idle_ns / wall)}`, 0, top + 24);
      pen.fillStyle = color("idle");
      pen.fillRect(LABELS, top, width, tall);
      for (const name of ["copy", "kernel"]) {
        pen.fillStyle = color(name);
        pen.beginPath();
        data.usage[row].forEach(([kernels, copies], bin) => {
          const high = Math.min(1, (name == "copy" ? kernels + copies : kernels) / 1000) * tall;
          pen.rect(LABELS + bin * step, top + tall - high, step, high);
        });
        pen.fill();
      }
    });
    if (view.to - view.from == wall) return;
    const box = [LABELS + (view.from / wall) * width, AXIS - 2, ((view.to - view.from) / wall) * width, ROW * gpus.length - 2];
    pen.strokeStyle = color("ink");
    pen.strokeRect(...box);
  });
  let anchor = 0;
  const timeOf = (event) => Math.max(0, Math.min(1, placeOf(event)[0])) * wall;
  canvas.onpointerdown = (event) => (anchor = timeOf(event));
  canvas.onpointerleave = (event) => showTip(event, null);
  canvas.onpointermove = (event) => {
    const time = timeOf(event);
    if (event.buttons && time != anchor) zoomTo(Math.min(anchor, time), Math.max(anchor, time));
    const bin = data.usage[Math.floor(placeOf(event)[1] / ROW)]?.[Math.floor(time / data.bin_ns)];
    showTip(event, bin && [instant(report.start_ns + time), `Kernels ${percent(bin[0] / 1000)}, copies ${percent(bin[1] / 1000)}`]);
  };
}

// `reach` is the latest end so far, which unlike the ends themselves is in order.
function unpack({ label, slices }) {
  const size = slices.length / 5;
  const lane = { label, slices, size, starts: new Float64Array(size), reach: new Float64Array(size) };
  for (let index = 0, start = 0, reach = 0; index < size; index++) {
    lane.starts[index] = start += slices[5 * index];
    lane.reach[index] = reach = Math.max(reach, start + slices[5 * index + 1]);
  }
  return lane;
}

function firstReaching(lane, time) {
  let [low, high] = [0, lane.size];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (lane.reach[middle] < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

function drawTimeline() {
  const ROW = 22;
  const [lanes, names] = [data.lanes.map(unpack), data.names.map(printable)];
  const colors = names.map((name) => `hsl(${hue(name)} 62% 70%)`);
  const [canvas, shown] = [element("canvas", { tabIndex: 0 }), faint("")];
  const remarks = [
    "Drag to move. Zoom with Ctrl and the wheel, a double click, or W and S.",
    data.resolution_ns &&
      `Neighbours within ${duration(data.resolution_ns)} are merged: report a shorter stretch with --from and --to to see each.`,
  ];
  const tools = [shown, button("+", "Zoom in", () => zoomBy(0.5)), button("−", "Zoom out", () => zoomBy(2)), button("All", "Show all", () => zoomTo(0, wall))];
  const help = element("p", { className: "faint" }, remarks.filter(Boolean).join(" "));
  section("timeline", "Timeline", tools, element("div", { className: "scroll" }, canvas), help);

  function paintLane(pen, lane, top, width) {
    const scale = width / (view.to - view.from);
    // What lies within pixels that are painted already is skipped, which bounds the drawing.
    let [paintedFrom, paintedTo] = [-1, -1];
    for (let index = firstReaching(lane, view.from); index < lane.size && lane.starts[index] <= view.to; index++) {
      const start = (lane.starts[index] - view.from) * scale;
      const [left, right] = [Math.max(0, start), Math.min(width, start + lane.slices[5 * index + 1] * scale)];
      if (right < 0 || (right - left < 3 && left >= paintedFrom && right <= paintedTo)) continue;
      const [name, events, filled] = lane.slices.slice(5 * index + 2, 5 * index + 5);
      [paintedFrom, paintedTo] = [Math.floor(left), Math.floor(right) + 1];
      pen.fillStyle = colors[name];
      pen.globalAlpha = events > 1 && right - left > 3 ? 0.35 + filled * 0.0065 : 1;
      pen.fillRect(LABELS + paintedFrom, top + 2, Math.max(1, paintedTo - paintedFrom - 1), ROW - 4);
      pen.globalAlpha = 1;
      if (right - left < 30) continue;
      const text = events > 1 ? `${count(events)} events` : names[name];
      pen.fillStyle = "#14181f";
      pen.fillText(text.slice(0, (right - left - 6) / 6.4), LABELS + left + 4, top + ROW / 2, right - left - 6);
    }
  }

  painters.push(() => {
    shown.textContent = `${duration(view.to - view.from)} from ${instant(report.start_ns + view.from)}`;
    const [pen, width] = prepare(canvas, ROW * lanes.length, view.from, view.to);
    lanes.forEach((lane, row) => {
      const top = AXIS + row * ROW;
      if (lane.label != lanes[row - 1]?.label) {
        pen.fillStyle = color("line");
        pen.fillRect(0, top, LABELS + width, 1);
        pen.fillStyle = color("ink");
        pen.fillText(printable(lane.label), 0, top + ROW / 2, LABELS - 8);
      }
      paintLane(pen, lane, top, width);
    });
  });

  function describe(place, y) {
    const [lane, length] = [lanes[Math.floor(y / ROW)], view.to - view.from];
    if (!lane || place < 0) return null;
    const [time, slack] = [view.from + place * length, length / canvas.clientWidth];
    let found = null;
    for (let index = firstReaching(lane, time - slack); index < lane.size && lane.starts[index] <= time + slack; index++) {
      if (lane.starts[index] + lane.slices[5 * index + 1] >= time - slack) found = index;
    }
    if (found == null) return null;
    const [taken, name, events, filled] = lane.slices.slice(5 * found + 1, 5 * found + 5);
    const when = `${duration(taken)} at ${instant(report.start_ns + lane.starts[found])}`;
    return events > 1 ? [`${count(events)} events, ${filled}% busy. The longest: ${names[name]}`, when] : [names[name], when];
  }

  let last = 0;
  canvas.onpointerdown = (event) => ([last] = placeOf(event));
  canvas.onpointerleave = (event) => showTip(event, null);
  canvas.onpointermove = (event) => {
    const [place, y] = placeOf(event);
    if (event.buttons) panBy(last - place);
    last = place;
    showTip(event, describe(place, y));
  };
  canvas.ondblclick = (event) => zoomBy(0.25, placeOf(event)[0]);
  canvas.onwheel = (event) => {
    if (event.ctrlKey || event.metaKey) zoomBy(Math.exp(Math.max(-50, Math.min(50, event.deltaY)) / 100), Math.max(0, placeOf(event)[0]));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) panBy(event.deltaX / canvas.clientWidth);
    else return;
    event.preventDefault();
  };
  const keys = { w: () => zoomBy(0.7), s: () => zoomBy(1 / 0.7), a: () => panBy(-0.15), d: () => panBy(0.15) };
  canvas.onkeydown = (event) => keys[event.key]?.();
}
