// How long this server keeps what it is sent.

import { count } from "../lib/format.js";
import { hint } from "./controls.js";

export function retentionHint({ retention_s, keep_reviewed, result_retention_s }) {
  const unless = keep_reviewed ? ", unless its exam is accepted or corrected" : "";
  const isResultKept = result_retention_s === null;
  return hint(
    (isResultKept || retention_s < result_retention_s) &&
      `This server erases each recording after ${period(retention_s)}${unless}. `,
    isResultKept
      ? "Results stay until they are erased."
      : `Each exam is erased after ${period(result_retention_s)}, with its result and reviews.`,
  );
}

function period(seconds) {
  const hours = Math.floor(seconds / 3600);
  if (hours >= 48) return count(Math.floor(hours / 24), "day");
  return hours ? count(hours, "hour") : "less than an hour";
}
