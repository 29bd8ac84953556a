// What a timeline draws. Each lane spans the recording, from 0 to `durationS`.

import { h, svg } from "../lib/dom.js";
import { cssShare } from "../lib/format.js";

/** Near the size on screen, since Chromium may blur a drawing that is stretched a long way. */
const [WIDTH, HEIGHT] = [1000, 100];
const PERIODS_IN_A_HOLE = 2.5;

export const lane = (label, ...content) =>
  h("div", { class: "lane" }, h("span", { class: "lane-label" }, label), content);

/** `describe` gives a stretch's `colour`, `text` and `title`. */
export function ribbon(stretches, durationS, kind, describe = () => ({})) {
  const block = (one) => {
    const { colour = "", text, title } = describe(one);
    const style = {
      left: cssShare(one.start_s / durationS),
      width: cssShare((Math.min(one.end_s, durationS) - one.start_s) / durationS),
      "--colour": colour,
    };
    return h("span", { style, title }, text && h("span", {}, text));
  };
  return h("div", { class: `ribbon ${kind}` }, stretches.map(block));
}

/** Each point is `{time_s, value, low, high}`, and holds until the next. The band is low to high. */
export function chart(points, durationS, threshold = null) {
  const runs = unbroken(points, durationS);
  const x = (timeS) => ((WIDTH * timeS) / durationS).toFixed(2);
  const y = (share) => (HEIGHT * (1 - share)).toFixed(1);
  const corners = (run, part) =>
    run.flatMap((point) =>
      [point.time_s, point.end_s].map((timeS) => `${x(timeS)},${y(point[part])}`),
    );
  const band = runs.map((run) => `M${corners(run, "high")},${corners(run, "low").reverse()}Z`);
  const line = runs.map((run) => `M${corners(run, "value")}`);
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" },
    svg("path", { class: "band", d: band.join("") }),
    threshold !== null && svg("path", { class: "threshold", d: `M0,${y(threshold)}H${WIDTH}` }),
    svg("path", { class: "line", d: line.join("") }),
  );
}

/** No line is drawn across time that has no answer. */
function unbroken(points, durationS) {
  const gaps = points.slice(1).map((point, index) => point.time_s - points[index].time_s);
  const periodS = gaps.toSorted((a, b) => a - b)[gaps.length >> 1] ?? 1;
  const runs = [[]];
  points.forEach((point, index) => {
    const goesOn = gaps[index] <= PERIODS_IN_A_HOLE * periodS;
    const endS = goesOn ? points[index + 1].time_s : Math.min(point.time_s + periodS, durationS);
    runs.at(-1).push({ ...point, end_s: endS });
    if (!goesOn) runs.push([]);
  });
  return runs.filter((run) => run.length);
}
