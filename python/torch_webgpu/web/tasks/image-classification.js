// Names what images show.

import { badInput } from "../errors.js";

export const files = () => [];

export const expectedRuns = () => [["classify", 1]];

export function methods(player, config) {
  const { height, width, labels } = config;
  return {
    async classify(images, { top = 5, signal } = {}) {
      if (!Array.isArray(images)) throw badInput("The images are not in a list", "pass an array of them");
      if (!(Number.isInteger(top) && top > 0)) throw badInput(`top is ${top}`, "pass a positive count");
      const results = [];
      for (let start = 0; start < images.length; start += config.batch) {
        signal?.throwIfAborted();
        const batch = images.slice(start, start + config.batch);
        const data = new Uint8Array(batch.length * height * width * 4);
        for (const [at, image] of batch.entries()) data.set(await pixelsOf(image, config), at * height * width * 4);
        const { probabilities } = await player.run("classify", { pixels: { data, shape: [batch.length, height, width, 4] } });
        results.push(...batch.map((_, at) => {
          const all = labels.map((label, index) => ({ index, label, probability: probabilities.data[at * labels.length + index] }));
          return all.sort((a, b) => b.probability - a.probability).slice(0, top);
        }));
      }
      return results;
    },
  };
}

export async function bitmapOf(image, ...how) {
  return createImageBitmap(image, ...how).catch(({ message }) => {
    throw badInput(`An image cannot be decoded (${message})`, "pass a PNG, JPEG or WebP file, a loaded <img>, a canvas or ImageData");
  });
}

// Scaled, cut from the centre, and on white where it is transparent.
async function pixelsOf(image, { resize, height, width }) {
  const whole = await bitmapOf(image);
  const shortest = Math.min(whole.width, whole.height);
  // Cutting comes first, since a thin image would be huge if all of it were scaled.
  const [[left, across], [top, down]] = Object.entries({ width, height }).map(([side, wanted]) => {
    const scaled = resize[side] ?? Math.floor((whole[side] * resize.shortest_edge) / shortest);
    const own = (pixels) => Math.round((pixels * whole[side]) / scaled);
    return [own(Math.floor((scaled - wanted) / 2)), Math.max(own(wanted), 1)];
  });
  const scaling = { resizeWidth: width, resizeHeight: height, resizeQuality: "high" };
  const bitmap = await bitmapOf(whole, left, top, across, down, scaling).finally(() => whole.close());
  const canvas = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  canvas.fillStyle = "white";
  canvas.fillRect(0, 0, width, height);
  canvas.drawImage(bitmap, 0, 0);
  bitmap.close();
  return canvas.getImageData(0, 0, width, height).data;
}
