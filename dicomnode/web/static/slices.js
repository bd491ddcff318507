// A scan's slices: fetched one at a time, and turned into grey through a window.

const MOST_KEPT = 64;

async function get(url) {
  const answer = await fetch(url);
  if (!answer.ok) throw new Error((await answer.json()).detail);
  return answer;
}

export class Slices {
  #kept = new Map();

  constructor(url, [, rows, columns]) {
    Object.assign(this, { url, rows, columns });
  }

  async at(index) {
    if (!this.#kept.has(index)) {
      const [pixels, outlines] = await Promise.all([get(this.url + index), get(`${this.url}${index}/outlines`)]);
      const Type = pixels.headers.get("X-Type") === "int16" ? Int16Array : Float32Array;
      const values = new Type(await pixels.arrayBuffer());
      this.#kept.set(index, { index, values, outlines: await outlines.json() });
      if (this.#kept.size > MOST_KEPT) this.#kept.delete(this.#kept.keys().next().value);
    }
    return this.#kept.get(index);
  }

  valueAt(slice, row, column) {
    const isInside = row >= 0 && row < this.rows && column >= 0 && column < this.columns;
    return isInside ? slice.values[Math.floor(row) * this.columns + Math.floor(column)] : undefined;
  }

  picture(slice, level, width) {
    const image = new ImageData(this.columns, this.rows);
    const low = level - width / 2;
    slice.values.forEach((value, n) => {
      image.data[4 * n] = image.data[4 * n + 1] = image.data[4 * n + 2] = ((value - low) * 255) / width;
      image.data[4 * n + 3] = 255;
    });
    const canvas = new OffscreenCanvas(this.columns, this.rows);
    canvas.getContext("2d").putImageData(image, 0, 0);
    return canvas;
  }
}

export function fittingWindow(slice) {
  const sorted = slice.values.toSorted();
  const [low, high] = [0.005, 0.995].map((share) => sorted[Math.floor(share * sorted.length)]);
  return [(low + high) / 2, high - low || 1];
}
