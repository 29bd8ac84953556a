// Numbers and names as people read them. Those that reports have too are written the same way.

/** 1:05, or 1:02:05. With `tenths`, 1:05.4. */
export function clock(timeS, { tenths = false } = {}) {
  const ticks = tenths ? roundToEven(timeS * 10) : 10 * Math.floor(timeS + 1e-6);
  const [hours, minutes, seconds] = [ticks / 36000, (ticks / 600) % 60, (ticks / 10) % 60].map(
    Math.floor,
  );
  const two = (number) => String(number).padStart(2, "0");
  const whole = hours ? `${hours}:${two(minutes)}:${two(seconds)}` : `${minutes}:${two(seconds)}`;
  return tenths ? `${whole}.${ticks % 10}` : whole;
}

/** The server breaks ties in this way, and four frames a second have many. */
const roundToEven = (value) => (value % 1 === 0.5 ? 2 * Math.round(value / 2) : Math.round(value));

export const preciseClock = (timeS) => clock(timeS, { tenths: true });

/** Reads 65.4, 1:05.4 or 0:01:05. Gives null for anything else. */
export function parseClock(text) {
  const typed = text.trim().replace(",", ".");
  if (!/^\d+(:[0-5]\d){0,2}(\.\d+)?$/.test(typed)) return null;
  return typed.split(":").reduce((sum, part) => 60 * sum + Number(part), 0);
}

export const span = (one) => `${preciseClock(one.start_s)}–${preciseClock(one.end_s)}`;

/** Never 0 or 1 by rounding alone, which would read as certainty. */
export function chance(probability) {
  const text = probability.toFixed(2);
  return { "0.00": "<0.01", "1.00": ">0.99" }[text] ?? text;
}

/** Never nothing or the whole by rounding alone. */
export function percent(share) {
  const text = `${roundToEven(100 * share)}%`;
  return (share > 0 && share < 1 && { "0%": "under 1%", "100%": "over 99%" }[text]) || text;
}

export const interval = ([low, high]) => `${low.toFixed(2)}–${high.toFixed(2)}`;

/** Stills are timed by their position. */
export const fileSpan = ({ start_s, end_s }) =>
  end_s - start_s > 1 ? `file ${start_s + 1} to file ${end_s}` : `file ${start_s + 1}`;

export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

export function ordinal(number) {
  const form = new Intl.PluralRules("en-GB", { type: "ordinal" }).select(number);
  return `${number}${{ one: "st", two: "nd", few: "rd" }[form] ?? "th"}`;
}

export const list = (items) => new Intl.ListFormat("en-GB").format(items.map(String));

export const moment = (iso) => `${new Date(iso).toISOString().slice(0, 16).replace("T", " ")} UTC`;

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
