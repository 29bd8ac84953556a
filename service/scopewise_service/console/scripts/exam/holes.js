// Time in which no frame came, as in a damaged file or a stream's outage. A result lists only the
// frames that were turned away, but to a reader both are time that was not assessed.

import { without } from "../lib/stretches.js";

/** An answer stands until the next one, unless that is further off than this. */
const LONGEST_HOLD_S = 2;

export function withHoles(result) {
  const answers = result.steps ?? result.frames;
  if (!answers?.length) return result;
  const times = answers.map((answer) => answer.time_s);
  const isLong = (one) => one.end_s - one.start_s > LONGEST_HOLD_S;
  const gaps = [...times, result.input.duration_s]
    .map((timeS, index) => ({ start_s: times[index - 1] ?? 0, end_s: timeS, reason: "no_frames" }))
    .filter(isLong);
  const holes = result.not_assessed.reduce(without, gaps).filter(isLong);
  const all = [...result.not_assessed, ...holes].sort((a, b) => a.start_s - b.start_s);
  return { ...result, not_assessed: all };
}
