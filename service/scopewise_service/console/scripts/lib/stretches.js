// Stretches of time, each `{start_s, end_s}` and perhaps a `phase`, in order and apart.

export const at = (stretches, timeS) =>
  stretches.find((one) => one.start_s <= timeS + 1e-6 && timeS + 1e-6 < one.end_s);

/** Joins the neighbours that touch and have the same phase, or none. */
export function joined(stretches) {
  const result = [];
  for (const one of stretches) {
    const last = result.at(-1);
    if (last && last.end_s >= one.start_s && last.phase === one.phase) last.end_s = one.end_s;
    else result.push({ ...one });
  }
  return result;
}

export function without(stretches, cut) {
  return stretches
    .flatMap((one) => [
      { ...one, end_s: Math.min(one.end_s, cut.start_s) },
      { ...one, start_s: Math.max(one.start_s, cut.end_s) },
    ])
    .filter((one) => one.end_s > one.start_s);
}

export const overlaid = (stretches, added) =>
  joined([...without(stretches, added), added].sort((a, b) => a.start_s - b.start_s));
