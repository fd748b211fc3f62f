// Shows the likeliest labels of a picture.

import { element, onFile, open, ranked, showProblem, since } from "./page.js";

open((model) => {
  const picture = element("picture");
  let running = null;

  async function classify(file, signal) {
    const began = performance.now();
    const [best] = await model.classify([file], { signal });
    URL.revokeObjectURL(picture.src);
    Object.assign(picture, { src: URL.createObjectURL(file), hidden: false });
    element("choose").hidden = true;
    element("hint").textContent = "Click, drop or paste for another picture.";
    const rows = best.map(({ label, probability }) => ranked(label, probability, `${(100 * probability).toFixed(1)}%`));
    element("results").replaceChildren(...rows);
    element("speed").textContent = `Classified in ${(1000 * since(began)).toFixed(0)} ms`;
  }

  onFile((file) => {
    running?.abort();
    running = new AbortController();
    showProblem(null);
    element("speed").textContent = "Looking…";
    classify(file, running.signal).catch((error) => {
      if (error.name !== "AbortError") element("speed").textContent = "";
      showProblem(error);
    });
  });
});
