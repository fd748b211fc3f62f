// Cuts a long run into submits of a few frames each, with at most two of them queued.
// So the page still gets drawn, and no watchdog resets the GPU.

const SUBMIT_MS = 40;
// The estimated operations in a submit, until this GPU has been timed.
const FIRST_BUDGET = { small: 2 ** 33, large: 2 ** 35 };
const [LEAST_BUDGET, MOST_BUDGET] = [2 ** 28, 2 ** 40];
// Fewer steps than this are checked in about the time that a second submit takes.
const MANY_STEPS = 32;

// The spans in which to submit a run's first steps, so that an idle GPU starts while the browser checks the rest.
export const withHeadStart = (end) => (end < MANY_STEPS ? [[0, end]] : [[0, end >> 2], [end >> 2, end]]);

export class Pacer {
  #gpu;
  #queued = null;
  #idleSince = 0;

  constructor(gpu) {
    this.#gpu = gpu;
    this.budget = FIRST_BUDGET[gpu.size];
  }

  // Where the submit that starts with this step ends, and what it costs.
  next(steps, start) {
    let [end, cost] = [start, 0];
    while (end < steps.length && (end === start || cost + steps[end].cost <= this.budget)) cost += steps[end++].cost;
    return { end, cost };
  }

  // Times the submit that was just made, and waits for the one before.
  async pace(cost) {
    const [before, submitted, budget] = [this.#queued, performance.now(), this.budget];
    this.#queued = this.#gpu.idle().then(() => {
      const now = performance.now();
      const affordable = (cost * SUBMIT_MS) / Math.max(now - Math.max(submitted, this.#idleSince), 1);
      this.#idleSince = now;
      // The time of a small submit is mostly latency.
      if (cost < budget / 4) return;
      // Costs are rough, so it grows slowly.
      this.budget = Math.max(LEAST_BUDGET, budget / 4, Math.min(MOST_BUDGET, 2 * this.budget, affordable));
    });
    this.#queued.catch(() => {});
    await before;
  }
}
