// Browsers look for finished work on a timer, and whenever commands reach them. These send some during a wait.

const IS_FIREFOX = /Firefox\//.test(globalThis.navigator?.userAgent);
// Chromium's timer takes 2 ms. Beside a wait that is longer than this, that is not worth a busy thread.
const SHORT_WAIT_MS = 20;

export class Poller {
  #device;
  #lastWait = 0;
  #waits = 0;
  #timer;

  constructor(device) {
    this.#device = device;
  }

  // For a promise that never rejects. The wait `isUrgent` if the GPU has nothing to do after it.
  async during(promise, isUrgent) {
    if (IS_FIREFOX) return this.#submitting(promise);
    return isUrgent ? this.#asking(promise) : promise;
  }

  // Firefox's timer takes 100 ms, and only a submit makes it look.
  async #submitting(promise) {
    if (this.#waits++ === 0) this.#timer = setInterval(() => this.#device.queue.submit([]), 1);
    const result = await promise;
    if (--this.#waits === 0) clearInterval(this.#timer);
    return result;
  }

  // An empty error scope is the cheapest command that gets an answer, which paces the next.
  async #asking(promise) {
    const start = performance.now();
    let isOver = this.#lastWait > SHORT_WAIT_MS;
    const ask = () => {
      if (isOver || performance.now() - start > SHORT_WAIT_MS) return;
      this.#device.pushErrorScope("validation");
      this.#device.popErrorScope().then(ask, () => {});
    };
    ask();
    const result = await promise;
    [isOver, this.#lastWait] = [true, performance.now() - start];
    return result;
  }
}
