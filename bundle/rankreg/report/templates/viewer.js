// The viewer's state, and its controls.

const FLICKER_MS = 500, WHEEL_STEP = 40;  // a touchpad sends many small turns
const data = JSON.parse(document.getElementById("volumes").textContent);
const form = document.getElementById("viewer"), controls = form.elements;
const panes = [...form.querySelectorAll("figure")].map((figure, n) => ({
  ...data.planes[n], figure,
  canvas: figure.querySelector("canvas"), slider: figure.querySelector("input"), count: figure.querySelector("output"),
}));

let cursor = [0.5, 0.5, 0.5];  // where the planes meet
let corner = [0, 0, 0];  // of the part that the zoom leaves in view
let flickerShowsFixed = true, isDue = false;

const span = () => 1 / controls.zoom.valueAsNumber;
const layerOf = side => side === "fixed" ? data.fixed : data.moving[controls.layer.value];
const windowOf = side => [controls[side + "Low"].valueAsNumber || 0, controls[side + "High"].valueAsNumber || 0];
const sliceOf = axis => Math.floor(cursor[axis] * data.shape[axis]);
const times = (matrix, point) => matrix.slice(0, 3).map(row => row[3] + point.reduce((sum, x, n) => sum + row[n] * x, 0));
const short = value => Number(value.toPrecision(3));

// Between a share of a pane's height (n = 1) or width (n = 2), and a place along the box's axis.
function placeAt(pane, n, share) {
  return corner[pane.axes[n]] + span() * (pane.signs[n] > 0 ? share : 1 - share);
}

function shareAt(pane, n) {
  const share = (cursor[pane.axes[n]] - corner[pane.axes[n]]) / span();
  return pane.signs[n] > 0 ? share : 1 - share;
}

// The cursor stays on the centres of voxels, and in view.
function moveCursor(axis, place) {
  const side = data.shape[axis];
  cursor[axis] = (clamp(Math.floor(place * side), 0, side - 1) + 0.5) / side;
  corner[axis] = clamp(corner[axis], cursor[axis] - span(), cursor[axis]);
  redraw();
}

function centreOn(place) {
  place.forEach((share, axis) => moveCursor(axis, share));
  corner = cursor.map(share => clamp(share - span() / 2, 0, 1 - span()));
}

function placeOfPoint(rasMm) {
  return times(data.inverse, rasMm).map((index, axis) => (index + 0.5) / data.shape[axis]);
}

function pictureOn(cut) {
  const width = cut.columns.length, mode = controls.mode.value;
  const shown = side => windowed(layerOf(side), cut, windowOf(side));
  if (mode === "overlay") return overlay(shown("fixed"), shown("moving"));
  if (mode === "checkerboard") return checkerboard(shown("fixed"), shown("moving"), width);
  if (mode === "flicker") return shown(flickerShowsFixed ? "fixed" : "moving");
  const picture = shown(mode === "moving" || mode === "edges" ? "moving" : "fixed");
  if (mode === "edges") drawEdges(picture, shown("fixed"), width, width / span() / data.shape[cut.axes[2]]);
  if (mode === "ratio") drawRatio(picture, sample(data.ratio, cut));
  if (mode === "uncertainty") drawUncertainty(picture, sample(data.uncertainty, cut));
  return picture;
}

function drawPane(pane) {
  const {canvas, axes} = pane;
  const width = canvas.width = Math.max(canvas.clientWidth, 2);
  const height = canvas.height = Math.max(Math.round(width * data.extent[axes[1]] / data.extent[axes[2]]), 2);
  const places = (n, length) => Array.from({length}, (_, pixel) => placeAt(pane, n, (pixel + 0.5) / length));
  const cut = {axes, depth: cursor[axes[0]], rows: places(1, height), columns: places(2, width)};
  const picture = pictureOn(cut), context = canvas.getContext("2d");
  if (data.labels && controls.contours.checked) drawContours(picture, sample(data.labels, cut), data.labels.colours, width);
  paint(context, picture);
  if (controls.mode.value === "ratio") strokeMesh(context, data.mesh, cut);
  if (controls.crosshair.checked) strokeCrosshair(context, shareAt(pane, 2) * width, shareAt(pane, 1) * height);
  pane.slider.value = sliceOf(axes[0]);
  pane.count.value = `${sliceOf(axes[0]) + 1}/${data.shape[axes[0]]}`;
}

function readout() {
  const rasMm = times(data.affine, [0, 1, 2].map(sliceOf));
  const finestMm = Math.min(...data.extent.map((mm, axis) => mm / data.shape[axis]));
  const decimals = clamp(Math.ceil(-Math.log10(finestMm)), 1, 9);
  const parts = [`RAS ${rasMm.map(mm => mm.toFixed(decimals)).join(", ")} mm`];
  for (const layer of [layerOf("fixed"), layerOf("moving")]) {
    if (layer.channels === 1) parts.push(`${layer.name} ≈ ${short(valueAt(layer, cursor))}`);
  }
  if (data.ratio) parts.push(`volume ratio ≈ ${valueAt(data.ratio, cursor).toFixed(2)}`);
  if (data.uncertainty) parts.push(`uncertainty ≈ ${valueAt(data.uncertainty, cursor).toFixed(2)}`);
  if (data.labels) parts.push(data.labels.names[valueAt(data.labels, cursor) - 1] ?? "no label");
  return parts.join(" · ");
}

function legend() {
  const fixed = `“${layerOf("fixed").name}”`, moving = `“${layerOf("moving").name}”`;
  return {
    overlay: `${fixed} is green and ${moving} magenta, so what agrees is grey.`,
    flicker: `Nothing should jump between ${fixed} and ${moving}.`,
    checkerboard: "Edges should run on from square to square.",
    edges: `The orange edges of ${fixed} should lie on those of ${moving}.`,
    ratio: "Red is where the moving anatomy is larger (fully at 4×), and blue where it is smaller (at ¼). " +
           "The mesh leaves out the linear part.",
    uncertainty: "Full orange is where the chosen label has half the probability or less.",
  }[controls.mode.value] ?? "";
}

function redraw() {
  if (isDue) return;
  isDue = true;
  form.ariaBusy = "true";
  requestAnimationFrame(() => {
    isDue = false;
    panes.forEach(drawPane);
    controls.readout.value = readout();
    controls.legend.value = legend();
    form.ariaBusy = "false";
  });
}

// Lists a layer's windows, and takes the one that was chosen before if it has that too.
function listWindows(side) {
  const layer = layerOf(side), select = controls[side + "Preset"], chosen = select.value;
  const windows = new Map([...layer.windows, ["Full range", [layer.values[0], layer.values[255]]]]);
  select.replaceChildren(...[...windows.keys(), "Custom"].map(name => new Option(name, name, false, name === chosen)));
  const typed = [controls[side + "Low"], controls[side + "High"]];
  select.oninput = () => windows.get(select.value)?.forEach((value, n) => typed[n].value = Number(value.toPrecision(5)));
  for (const input of typed) input.oninput = () => select.value = "Custom";
  select.oninput();
}

function connect(pane) {
  const {canvas, slider, axes} = pane;
  const goToSlice = slice => moveCursor(axes[0], (slice + 0.5) / data.shape[axes[0]]);
  pane.figure.style.flex = `${100 * data.extent[axes[2]] / Math.max(...data.extent)} 1 0`;
  slider.max = data.shape[axes[0]] - 1;
  slider.hidden = pane.count.hidden = data.shape[axes[0]] === 1;
  slider.oninput = () => goToSlice(slider.valueAsNumber);
  let turned = 0;
  canvas.onwheel = event => {
    if (slider.hidden) return;
    event.preventDefault();
    turned += event.deltaY;
    if (Math.abs(turned) < WHEEL_STEP) return;
    goToSlice(sliceOf(axes[0]) + Math.sign(turned));
    turned = 0;
  };
  canvas.onpointerdown = canvas.onpointermove = event => {
    if (event.buttons !== 1) return;
    const sides = [[1, event.offsetY, event.movementY, canvas.height], [2, event.offsetX, event.movementX, canvas.width]];
    for (const [n, offset, movement, length] of sides) {
      const axis = axes[n];
      if (event.shiftKey) corner[axis] = clamp(corner[axis] - pane.signs[n] * span() * movement / length, 0, 1 - span());
      else moveCursor(axis, placeAt(pane, n, offset / length));
    }
    redraw();
  };
}

function jumpTo(place) {
  if (!place) return;
  controls.crosshair.checked = true;
  centreOn(place);
  form.scrollIntoView({block: "nearest"});
}

await Promise.all([data.fixed, ...data.moving, data.labels, data.ratio, data.uncertainty, ...data.mesh ?? []]
  .filter(Boolean).map(unpack));

// All planes have one scale, at which the tallest fits the window.
const rowWidth = panes.reduce((sum, pane) => sum + data.extent[pane.axes[2]], 0);
const rowHeight = Math.max(...panes.map(pane => data.extent[pane.axes[1]]));
form.querySelector(".panes").style.maxWidth = `${70 * rowWidth / rowHeight}vh`;
panes.forEach(connect);
listWindows("fixed");
listWindows("moving");
centreOn(placeOfPoint(data.start));

form.onsubmit = event => event.preventDefault();
form.oninput = ({target}) => {
  if (target.name === "layer") listWindows("moving");
  if (target.name === "layer" && controls.mode.value === "fixed") controls.mode.value = "moving";
  if (target.name === "zoom") centreOn(cursor);
  redraw();
};
addEventListener("resize", redraw);
setInterval(() => {
  flickerShowsFixed = !flickerShowsFixed;
  if (controls.mode.value === "flicker") redraw();
}, FLICKER_MS);
for (const button of document.querySelectorAll("[data-ras]")) {
  button.onclick = () => jumpTo(placeOfPoint(button.dataset.ras.split(" ").map(Number)));
}
for (const button of document.querySelectorAll("[data-label]")) {
  button.onclick = () => jumpTo(placeOfLabel(data.labels, Number(button.dataset.label)));
}
