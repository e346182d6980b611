// Pictures on a cut. A picture is three arrays, for red, green and blue, of levels from 0 to 1.

const EDGE_COLOUR = [1, 0.45, 0], UNCERTAIN_COLOUR = [1, 0.55, 0];
const LARGER_COLOUR = [0.9, 0.1, 0.1], SMALLER_COLOUR = [0.1, 0.4, 0.95];
const EDGE_QUANTILE = 0.8, FAINTEST_EDGE = 0.01;  // of the slopes in a picture; of the window, a voxel
const SQUARE_PIXELS = 48, MESH_PIXELS = 16;

function windowed(layer, cut, [low, high]) {
  const channels = layer.codes.map((_, channel) =>
    sample(layer, cut, channel).map(value => clamp((value - low) / (high - low || 1), 0, 1)));
  return channels.length === 3 ? channels : [channels[0], channels[0].slice(), channels[0].slice()];
}

function luminance([red, green, blue]) {
  return red.map((level, pixel) => 0.2125 * level + 0.7154 * green[pixel] + 0.0721 * blue[pixel]);
}

// Green and magenta add up to grey where the two agree.
function overlay(fixed, moving) {
  return [luminance(moving), luminance(fixed), luminance(moving)];
}

function checkerboard(fixed, moving, width) {
  const isFixed = pixel => (Math.floor(pixel % width / SQUARE_PIXELS) + Math.floor(pixel / width / SQUARE_PIXELS)) % 2;
  return moving.map((levels, channel) => levels.map((level, pixel) => isFixed(pixel) ? fixed[channel][pixel] : level));
}

function tint(picture, pixel, colour, share = 1) {
  for (let channel = 0; channel < 3; channel++) {
    picture[channel][pixel] += share * (colour[channel] - picture[channel][pixel]);
  }
}

// The mean of the pixels within a radius, along rows (step 1) or along columns (step = the width).
function smoothed(levels, width, step, radius) {
  const side = step === 1 ? width : levels.length / width;
  return levels.map((_, pixel) => {
    const place = step === 1 ? pixel % width : Math.floor(pixel / width);
    let sum = 0;
    for (let n = -radius; n <= radius; n++) sum += levels[pixel + (clamp(place + n, 0, side - 1) - place) * step];
    return sum / (2 * radius + 1);
  });
}

// Draws the lines along which another picture is steepest. `voxelPixels` is the size of its voxels.
function drawEdges(picture, other, width, voxelPixels) {
  const radius = clamp(Math.round(0.7 * voxelPixels), 1, 12);
  let levels = luminance(other);
  for (const step of [1, width, 1, width]) levels = smoothed(levels, width, step, radius);
  const slopes = new Float32Array(levels.length), steps = new Int32Array(levels.length);
  for (let pixel = width; pixel < levels.length - width; pixel++) {
    if (pixel % width === 0 || pixel % width === width - 1) continue;
    const across = levels[pixel + 1] - levels[pixel - 1], down = levels[pixel + width] - levels[pixel - width];
    slopes[pixel] = Math.sqrt(across * across + down * down) / 2;
    steps[pixel] = Math.abs(down) > Math.abs(across) ? width : 1;
  }
  const some = slopes.filter((_, pixel) => pixel % 7 === 0).sort();
  const least = Math.max(some[Math.floor(EDGE_QUANTILE * some.length)], FAINTEST_EDGE / voxelPixels);
  slopes.forEach((slope, pixel) => {
    const isRidge = slope > slopes[pixel + steps[pixel]] && slope >= slopes[pixel - steps[pixel]];
    if (isRidge && slope > least) tint(picture, pixel, EDGE_COLOUR);
  });
}

function drawContours(picture, classes, colours, width) {
  classes.forEach((label, pixel) => {
    if (!label) return;
    const column = pixel % width;
    const around = [pixel - width, pixel + width, pixel - (column > 0), pixel + (column < width - 1)];
    if (around.some(other => (classes[other] ?? label) !== label)) {
      tint(picture, pixel, colours[label - 1].map(level => level / 255));
    }
  });
}

// Full red at four times the volume, and full blue at a quarter.
function drawRatio(picture, ratios) {
  ratios.forEach((ratio, pixel) => {
    tint(picture, pixel, [0, 0, 0], 0.5);  // colours show poorly on white
    const level = clamp(Math.log2(Math.max(ratio, 1e-6)) / 2, -1, 1);
    tint(picture, pixel, level > 0 ? LARGER_COLOUR : SMALLER_COLOUR, Math.abs(level));
  });
}

function drawUncertainty(picture, uncertainty) {
  uncertainty.forEach((value, pixel) => tint(picture, pixel, UNCERTAIN_COLOUR, clamp(2 * value, 0, 1)));
}

function paint(context, [red, green, blue]) {
  const image = context.createImageData(context.canvas.width, context.canvas.height), data = image.data;
  for (let pixel = 0; pixel < red.length; pixel++) {
    data[4 * pixel] = 255 * red[pixel];
    data[4 * pixel + 1] = 255 * green[pixel];
    data[4 * pixel + 2] = 255 * blue[pixel];
    data[4 * pixel + 3] = 255;
  }
  context.putImageData(image, 0, 0);
}

// A square mesh, each point of which is moved by the deformation.
function strokeMesh(context, mesh, cut) {
  const {axes, rows, columns} = cut, width = columns.length, height = rows.length;
  const down = sample(mesh[axes[1]], cut), across = sample(mesh[axes[2]], cut);
  const lineTo = (x, y) => context.lineTo(x + across[y * width + x] / (columns[1] - columns[0]),
                                          y + down[y * width + x] / (rows[1] - rows[0]));
  context.strokeStyle = "#ffffff70";
  for (let y = MESH_PIXELS / 2; y < height; y += MESH_PIXELS) {
    context.beginPath();
    for (let x = 0; x < width; x += 2) lineTo(x, y);
    context.stroke();
  }
  for (let x = MESH_PIXELS / 2; x < width; x += MESH_PIXELS) {
    context.beginPath();
    for (let y = 0; y < height; y += 2) lineTo(x, y);
    context.stroke();
  }
}

// It is open in the middle, so as not to hide what it points at.
function strokeCrosshair(context, x, y) {
  context.beginPath();
  for (const [right, down] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
    context.moveTo(x + 6 * right, y + 6 * down);
    context.lineTo(x + 18 * right, y + 18 * down);
  }
  Object.assign(context, {strokeStyle: "#000", lineWidth: 4}).stroke();
  Object.assign(context, {strokeStyle: "#7cc4ff", lineWidth: 2}).stroke();
}
