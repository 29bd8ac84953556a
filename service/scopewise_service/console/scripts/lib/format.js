// Numbers and names as people read them.

/** 1:05, or 1:02:05. With `tenths`, 1:05.4. */
export function clock(timeS, { tenths = false } = {}) {
  const ticks = tenths ? Math.round(timeS * 10) : 10 * Math.floor(timeS + 1e-6);
  const [hours, minutes, seconds] = [ticks / 36000, (ticks / 600) % 60, (ticks / 10) % 60].map(
    Math.floor,
  );
  const two = (number) => String(number).padStart(2, "0");
  const whole = hours ? `${hours}:${two(minutes)}:${two(seconds)}` : `${minutes}:${two(seconds)}`;
  return tenths && ticks % 10 ? `${whole}.${ticks % 10}` : whole;
}

export const preciseClock = (timeS) => clock(timeS, { tenths: true });

/** Reads 65.4, 1:05.4 or 0:01:05. Gives null for anything else. */
export function parseClock(text) {
  const typed = text.trim().replace(",", ".");
  if (!/^\d+(:[0-5]\d){0,2}(\.\d+)?$/.test(typed)) return null;
  return typed.split(":").reduce((sum, part) => 60 * sum + Number(part), 0);
}

export const span = (one) => `${preciseClock(one.start_s)}–${preciseClock(one.end_s)}`;

/** Never 0% or 100% by rounding alone, which would read as certainty. */
export function percent(share) {
  const rounded = Math.round(100 * share);
  return rounded > 99 ? ">99%" : rounded < 1 ? "<1%" : `${rounded}%`;
}

export const interval = ([low, high]) => `${Math.round(100 * low)}–${Math.round(100 * high)}%`;

export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

export const list = (items) => new Intl.ListFormat("en-GB").format(items.map(String));

export const moment = (iso) =>
  new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log10(size || 1) / 3), 3);
  return `${Number((size / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB"][power]}`;
}

/** "CalotTriangleDissection" and "out_of_body" as words. Abbreviations keep their capitals. */
export function words(name) {
  const spaced = name
    .replaceAll("_", " ")
    .replace(/(?<=\p{Ll})\p{Lu}(?=\p{Ll})/gu, (capital) => ` ${capital.toLowerCase()}`);
  return spaced.charAt(0).toUpperCase() + spaced.slice(1);
}

/** The end of an id, since its start is the time. */
export const shortId = (id) => id.slice(-6);

export const cssShare = (share) => `${100 * share}%`;
