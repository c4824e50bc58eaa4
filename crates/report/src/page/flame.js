// A flame graph with its root at the bottom. A click shows one frame across the whole width.

function drawFlames() {
  const ROW = 18;
  const plot = element("div", { className: "flame" });
  const scroll = element("div", { className: "scroll" }, plot);
  const search = element("input", { type: "search", placeholder: "Highlight", oninput: fill });
  let [flame, focus] = [data.flames[0], null];

  function fill() {
    const [left, width] = focus ?? [0, flame.total_ns];
    const wanted = search.value.toLowerCase();
    const boxes = [[-1, 0, flame.total_ns, flame.title], ...flame.boxes];
    const shown = boxes.filter(([, from, time]) => from < left + width && from + time > left && time > width / 1500);
    plot.style.height = `${ROW * (2 + Math.max(...shown.map(([depth]) => depth)))}px`;
    const draw = ([depth, from, time, label]) => {
      const box = element("div", { onclick: () => ((focus = [from, time]), fill()) }, label);
      box.onpointermove = (event) => showTip(event, [label, `${duration(time)}, ${percent(time / flame.total_ns)}`]);
      box.onpointerleave = (event) => showTip(event, null);
      Object.assign(box.style, {
        bottom: `${ROW * (depth + 1)}px`,
        left: `${(Math.max(from - left, 0) / width) * 100}%`,
        width: `${Math.min(time / width, 1) * 100}%`,
        background: `hsl(${10 + (hue(label) % 40)} 85% 68%)`,
        opacity: label.toLowerCase().includes(wanted) ? 1 : 0.3,
      });
      return box;
    };
    plot.replaceChildren(...shown.map(draw));
  }

  const choices = data.flames.map((each) => button(each.title, `Weigh by ${each.title}`, () => (([flame, focus] = [each, null]), fill())));
  section("flames", "Flame graph", [faint("Click a frame to widen it"), ...choices, search], scroll);
  fill();
}
