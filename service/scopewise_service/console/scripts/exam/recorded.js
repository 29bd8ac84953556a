// What colonoscopy and surgery share: a player, the answer for its picture, and a lane for reviews.

import { h, show } from "../lib/dom.js";
import { lastBy } from "../lib/numbers.js";
import { at } from "../lib/stretches.js";
import { noAnswer } from "../ui/answers.js";
import { panel } from "../ui/controls.js";
import { lane } from "../ui/lanes.js";
import { player } from "../ui/player.js";

const warning = ({ message }) => h("p", { class: "problem" }, message);

/** `answers` each have a `time_s`, and `present` shows one. The rest is the player's. */
export function recorded(context, { answers, present, lanes, ...rest }) {
  const answerTimes = answers.map((answer) => answer.time_s);
  const [readout, reviewed] = [h("div", { class: "answer" }), h("div", {})];

  function onShow(timeS) {
    const answer = answers[lastBy(answerTimes, timeS)];
    const stretch = at(context.exam.result.not_assessed, timeS);
    const isAnswered = answer && (!stretch || answer.time_s === timeS);
    show(
      readout,
      isAnswered
        ? [present(answer), answer.warnings?.map(warning)]
        : noAnswer(stretch?.reason ?? "no_frames"),
    );
  }

  return {
    player: player(context, { lanes: [lanes, reviewed], answerTimes, onShow, ...rest }),
    readout: panel("This frame", readout),
    showReviewed: (ribbon) => show(reviewed, ribbon && lane("Review", ribbon)),
  };
}
