// Each picture of a colposcopy that was judged, with the answer that it got alone.

import { h } from "../lib/dom.js";
import { count, list, preciseClock, words } from "../lib/format.js";
import { badge } from "../ui/answers.js";
import { hint, panel, row } from "../ui/controls.js";
import { lazyPicture } from "../ui/picture.js";
import { isStills } from "../ui/player.js";
import { hourList, hourRanges } from "./hours.js";

export function stillsPanel({ exam: { result }, signal }) {
  const { stills = [], images, model } = result;
  // One picture alone is the one under the dial, and has nothing to be compared with.
  if (stills.length < 2) return null;
  const [key] = stills;
  const inOrder = stills.toSorted((a, b) => a.time_s - b.time_s);
  const nameOf = ({ time_s }) => (isStills(result) ? `file ${time_s + 1}` : preciseClock(time_s));
  const disagreeing = inOrder.filter((still) => !still.agrees).map(nameOf);

  function card(still) {
    const { time_s, stage, hours, agrees } = still;
    const title = words(nameOf(still));
    const { url } = images.findLast((one) => one.kind === "outlined" && one.time_s === time_s);
    const suspected = hours.filter(({ probability }) => probability >= model.threshold);
    return h(
      "article",
      { class: agrees ? "still" : "still disagrees", "aria-label": title },
      h(
        "figure",
        {},
        lazyPicture(url, `${title}, with the model's outlines`, signal),
        still === key && h("figcaption", { class: "tag" }, "Under the dial"),
      ),
      row(h("h3", {}, title), hint(words(stage)), !agrees && badge("Disagrees", "warning")),
      h(
        "details",
        {},
        h(
          "summary",
          {},
          suspected.length ? hourRanges(suspected.map(({ hour }) => hour)) : "No hour",
        ),
        hourList(hours),
      ),
    );
  }

  return panel(
    `${count(stills.length, "picture")} judged`,
    hint(
      "Under each are the hours that reach the threshold in that picture alone. ",
      disagreeing.length
        ? `Disagreeing with the others: ${list(disagreeing)}.`
        : "None disagrees with the others.",
    ),
    h("div", { class: "stills" }, inOrder.map(card)),
  );
}
