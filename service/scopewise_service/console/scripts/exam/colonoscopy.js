import { h } from "../lib/dom.js";
import { count, preciseClock, span } from "../lib/format.js";
import { at } from "../lib/stretches.js";
import { polypAnswer } from "../ui/answers.js";
import { BENIGN_CAVEAT } from "../ui/comparison.js";
import { button, hint, panel } from "../ui/controls.js";
import { chart, lane, ribbon } from "../ui/lanes.js";
import { lazyPicture } from "../ui/picture.js";
import { durationOf } from "../ui/player.js";
import { recorded } from "./recorded.js";
import { stretchEditor } from "./stretch-editor.js";

const LABELS = [
  ["Polyp in view", {}],
  ["No polyp", null],
];
const CAPTIONS = {
  observed: "Observed",
  benign_counterfactual: "Benign, synthetic",
  difference: "Difference",
};

export function colonoscopyView(context) {
  const { result } = context.exam;
  const durationS = durationOf(result);
  const points = result.frames.map(({ time_s, score }) => ({
    time_s,
    value: score,
    low: 0,
    high: score,
  }));
  const numbered = (episode) => ({ text: result.episodes.indexOf(episode) + 1 });
  const { player, readout, showReviewed } = recorded(context, {
    answers: result.frames,
    present: (frame) => polypAnswer(frame, result.model),
    lanes: [
      lane("Polyp score, 0 to 1", chart(points, durationS, result.model.threshold)),
      lane("Episodes", ribbon(result.episodes, durationS, "episodes", numbered)),
    ],
  });
  const cards = result.episodes.map((_, index) => card(context, index, player));
  player.seek(
    result.frames.reduce((best, frame) => (frame.score > best.score ? frame : best)).time_s,
  );

  const draw = (findings) =>
    showReviewed(findings && ribbon(findings.episodes, durationS, "reviewed"));

  function editor(earlier) {
    const { element, finished } = stretchEditor({
      stretches: (earlier ?? result).episodes
        .filter((one) => one.end_s > one.start_s)
        .map(({ start_s, end_s }) => ({ start_s, end_s })),
      labels: LABELS,
      nameOf: () => "Polyp",
      durationS,
      player,
      onChange: (episodes) => draw({ episodes }),
    });
    return { element, findings: () => ({ episodes: finished() }) };
  }

  return {
    viewer: player.element,
    findings: readout,
    details: panel(
      cards.length ? count(cards.length, "episode") : "No episode",
      cards,
      !cards.length && hint("No frame that was assessed reached the threshold."),
      cards.length > 0 && isRedrawn(result) && hint(BENIGN_CAVEAT),
    ),
    labels: { describe, editor, draw },
  };
}

/** A live stream's episodes have no pictures. */
const isRedrawn = ({ images }) => images.some(({ kind }) => kind in CAPTIONS);

const describe = ({ episodes }) =>
  episodes.length ? `Polyp in view: ${episodes.map(span).join(", ")}` : "No polyp";

function card({ exam: { result }, signal }, index, player) {
  const [episode, title] = [result.episodes[index], `Episode ${index + 1}`];
  const images = result.images.filter(
    ({ kind, time_s }) => kind in CAPTIONS && at([episode], time_s),
  );
  const peakS = images[0]?.time_s ?? episode.start_s;
  const figure = ({ kind, url }) =>
    h(
      "figure",
      {},
      lazyPicture(url, `${title}: ${CAPTIONS[kind].toLowerCase()}`, signal),
      h("figcaption", { class: "tag" }, CAPTIONS[kind]),
    );
  return h(
    "article",
    { class: "episode", "aria-label": title },
    h(
      "div",
      {},
      h("h3", {}, title),
      hint(span(episode)),
      hint(`Peak score ${episode.peak_score.toFixed(2)}`),
      button(`Go to ${preciseClock(peakS)}`, () => player.reveal(peakS)),
    ),
    images.map(figure),
    isRedrawn(result) && !images.length && hint("Only the highest episodes are redrawn as benign."),
  );
}
