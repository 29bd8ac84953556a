// Days and times on the browser's own clock. The reports' times are in UTC.

const two = (number) => String(number).padStart(2, "0");

/** The midnight that starts a day, `daysOn` from that of `date`. Not every day has 24 hours. */
export const midnight = (date, daysOn = 0) =>
  new Date(date.getFullYear(), date.getMonth(), date.getDate() + daysOn);

export const isoDay = (date) =>
  `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())}`;

/** A day without a time would be read as UTC's. */
export const parseDay = (text) => new Date(`${text}T00:00`);

export const timeOfDay = (date) => `${two(date.getHours())}:${two(date.getMinutes())}`;

export function dayName(date) {
  const [day, now] = [isoDay(date), new Date()];
  return { [isoDay(now)]: "Today", [isoDay(midnight(now, -1))]: "Yesterday" }[day] ?? day;
}
