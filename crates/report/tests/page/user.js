// What a user can do and see. A place runs from 0 to 1 across a plot.

const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const rows = (id) => all(`#${id} tbody tr`).map((row) => [...row.cells].map((cell) => cell.textContent).join("|"));
const names = (id) => all(`#${id} tbody td:first-child`).map((cell) => cell.textContent);
const press = (id, label) => all(`#${id} button`).find((each) => each.textContent == label).click();

function search(id, value) {
  Object.assign(one(`#${id} input`), { value }).dispatchEvent(new Event("input"));
}

const offset = (canvas, place, row) => [LABELS + place * (canvas.clientWidth - LABELS), AXIS + 22 * row + 4];

function point(id, type, place, row, buttons) {
  const canvas = one(`#${id} canvas`);
  const [box, [x, y]] = [canvas.getBoundingClientRect(), offset(canvas, place, row)];
  canvas.dispatchEvent(new PointerEvent(type, { clientX: box.left + x, clientY: box.top + y, buttons }));
}

function hover(id, place, row) {
  point(id, "pointermove", place, row, 0);
  return one("#tip").hidden ? null : one("#tip").textContent.split("\n");
}

function drag(id, from, to) {
  point(id, "pointerdown", from, 0, 1);
  point(id, "pointermove", to, 0, 1);
}

function isPainted(id, place, row) {
  const canvas = one(`#${id} canvas`);
  return canvas.getContext("2d").getImageData(...offset(canvas, place, row), 1, 1).data[3] > 0;
}
