// Unpacks the volumes of packing.py, and cuts them.
// All volumes fill one box, so a place is three shares of that box, from 0 to 1, along the axes (z, y, x).

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

async function fromMosaic({shape: [depth, height, width], channels, jpeg}) {
  const picture = Object.assign(new Image(), {src: jpeg});
  await picture.decode();
  const canvas = Object.assign(document.createElement("canvas"), {width: picture.width, height: picture.height});
  const context = canvas.getContext("2d", {willReadFrequently: true});
  context.drawImage(picture, 0, 0);
  const pixels = context.getImageData(0, 0, picture.width, picture.height).data;
  const columns = picture.width / width;
  return Array.from({length: channels}, (_, channel) => {
    const codes = new Uint8Array(depth * height * width);
    for (let z = 0, voxel = 0; z < depth; z++) {
      for (let y = 0; y < height; y++) {
        const first = (Math.floor(z / columns) * height + y) * picture.width + (z % columns) * width;
        for (let x = 0; x < width; x++) codes[voxel++] = pixels[4 * (first + x) + channel];
      }
    }
    return codes;
  });
}

async function fromExact({deflated, bytes}) {
  const packed = new Blob([Uint8Array.from(atob(deflated), letter => letter.charCodeAt(0))]);
  const buffer = await new Response(packed.stream().pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
  return [bytes === 1 ? new Uint8Array(buffer) : new Uint16Array(buffer)];
}

// The value of each of the 256 codes: the inverse of the tone curve.
function valuesOf({centre, width, low, high}) {
  return Float32Array.from({length: 256}, (_, code) => {
    const tone = clamp(low + (high - low) * code / 255, -0.999999, 0.999999);
    return centre + width * tone / (1 - Math.abs(tone));
  });
}

async function unpack(volume) {
  volume.codes = await (volume.jpeg ? fromMosaic(volume) : fromExact(volume));
  volume.values = volume.tones && valuesOf(volume.tones);
  volume.strides = [volume.shape[1] * volume.shape[2], volume.shape[2], 1];
}

// For each of some places along an axis: the offsets of the voxels on either side, and the share of the second.
function neighbours(volume, axis, places) {
  const side = volume.shape[axis], stride = volume.strides[axis];
  return places.map(place => {
    const exact = clamp(place * side - 0.5, 0, side - 1);
    const index = volume.values ? exact : Math.round(exact);  // labels are not blended
    return [Math.floor(index) * stride, Math.ceil(index) * stride, index % 1];
  });
}

// A volume's values, row by row, on a cut: its `axes`, its `depth` across the plane, and its `rows` and `columns`.
function sample(volume, {axes, depth, rows, columns}, channel = 0) {
  const codes = volume.codes[channel], values = volume.values;
  const [[front, back, deep]] = neighbours(volume, axes[0], [depth]);
  const at = values ? offset => values[codes[front + offset]] * (1 - deep) + values[codes[back + offset]] * deep
                    : offset => codes[front + offset];
  const across = neighbours(volume, axes[2], columns);
  const result = new Float32Array(rows.length * columns.length);
  let pixel = 0;
  for (const [top, bottom, down] of neighbours(volume, axes[1], rows)) {
    for (let column = 0; column < across.length; column++) {
      const left = across[column][0], right = across[column][1], along = across[column][2];
      const upper = at(top + left) * (1 - along) + at(top + right) * along;
      const lower = at(bottom + left) * (1 - along) + at(bottom + right) * along;
      result[pixel++] = upper * (1 - down) + lower * down;
    }
  }
  return result;
}

function valueAt(volume, [z, y, x]) {
  return sample(volume, {axes: [0, 1, 2], depth: z, rows: [y], columns: [x]})[0];
}

// A place within a label, near its middle; null if no voxel has the label. A ring's own middle is not in it.
function placeOfLabel(labels, label) {
  const places = [];
  labels.codes[0].forEach((code, voxel) => {
    if (code !== label) return;
    places.push(labels.shape.map((side, axis) => (Math.floor(voxel / labels.strides[axis]) % side + 0.5) / side));
  });
  const middle = [0, 1, 2].map(axis => places.reduce((sum, place) => sum + place[axis], 0) / places.length);
  const distance = place => Math.hypot(...place.map((share, axis) => share - middle[axis]));
  return places.reduce((best, place) => best && distance(best) <= distance(place) ? best : place, null);
}
