// Pacing work: requests that must not pile up, and drawing.

/** Resolves after `ms`, or as soon as `signal` aborts. */
export function sleep(ms, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", wake);
  });
}

/** Runs `work` one at a time. However often it is asked meanwhile, it runs once more. */
export function coalesced(work, { signal, pauseMs = 0 }) {
  let wanted = false;
  let running = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      while (wanted && !signal.aborted) {
        wanted = false;
        await work();
        await sleep(pauseMs, signal);
      }
    } finally {
      running = false;
    }
  };
}

/** Runs `draw` before the next paint, once however often it is asked. */
export function oncePerFrame(draw) {
  let asked = false;
  return () => {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      draw();
    });
  };
}

/** Runs `work` now and then every `ms`, until `signal` aborts. */
export async function repeat(work, ms, signal) {
  while (!signal.aborted) {
    await work();
    await sleep(ms, signal);
  }
}
