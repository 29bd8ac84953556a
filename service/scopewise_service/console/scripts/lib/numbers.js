export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export const round = (value, decimals) => Number(value.toFixed(decimals));

/** The position of the last of the sorted `times` that is not after `timeS`, or else -1. */
export function lastBy(times, timeS) {
  let [low, high] = [0, times.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times[middle] <= timeS + 1e-6) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

export function sleep(seconds, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, 1000 * seconds);
    signal?.addEventListener("abort", wake);
  });
}
