import { h } from "../lib/dom.js";
import { chance, count, fileSpan, preciseClock, span } from "../lib/format.js";
import { at } from "../lib/stretches.js";
import { polypAnswer } from "../ui/answers.js";
import { BENIGN_CAVEAT } from "../ui/comparison.js";
import { button, hint, panel, problemLine, row } from "../ui/controls.js";
import { chart, lane, ribbon } from "../ui/lanes.js";
import { lazyPicture } from "../ui/picture.js";
import { durationOf, isStills, readOf } from "../ui/player.js";
import { polypOptions } from "../ui/polyp-options.js";
import { runAgain } from "./actions.js";
import { recorded } from "./recorded.js";
import { stretchEditor } from "./stretch-editor.js";

const LABELS = [
  ["Polyp in view", {}],
  ["No polyp", null],
];
const CAPTIONS = {
  outlined: "Outlined",
  observed: "Observed",
  benign_counterfactual: "Benign, synthetic",
  difference: "Difference",
};
const UNPLACED = "Outlines can't be placed on this exam's frames. Its episodes have them.";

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
  const lesions = new Map(result.frames.map((frame) => [frame.time_s, frame.lesions]));
  const pictures = result.episodes.map((episode) => picturesOf(episode, result));
  const { player, readout, showReviewed } = recorded(context, {
    answers: result.frames,
    present: (frame) => polypAnswer(frame, result.model),
    lanes: [
      lane("Polyp score, 0 to 1", chart(points, durationS, result.model.threshold)),
      lane("Episodes", ribbon(result.episodes, durationS, "episodes", numbered)),
      result.withdrawal && lane("Withdrawal", ribbon([result.withdrawal], durationS, "withdrawal")),
    ],
    lesionsAt: result.model.outlines ? (timeS) => lesions.get(timeS) ?? [] : null,
    stops: pictures.flatMap((images) => images.slice(0, 1)),
  });
  const cards = pictures.map((images, index) => card(context, index, images, player));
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
      durationS: readOf(result),
      player,
      onChange: (episodes) => draw({ episodes }),
    });
    return { element, findings: () => ({ episodes: finished() }) };
  }

  return {
    viewer: player.element,
    findings: [
      readout,
      isUnplaced(context) && h("p", { class: "problem" }, UNPLACED),
      context.mayRerun && context.previews.length > 0 && optionsPanel(context.exam, player),
    ],
    details: panel(
      cards.length ? count(cards.length, "episode") : "No episode",
      cards,
      !cards.length && hint("No frame that was assessed reached the threshold."),
      cards.length > 0 && isRedrawn(result) && hint(BENIGN_CAVEAT),
    ),
    labels: { editor, draw },
  };
}

/** A live stream's episodes have no pictures. */
const isRedrawn = ({ images }) => images.some(({ kind }) => kind in CAPTIONS);

const isUnplaced = ({ exam, previews, crops }) =>
  exam.result.model.outlines && previews.length > crops.length;

function picturesOf(episode, { images }) {
  const own = images.filter(({ time_s }) => time_s !== null && at([episode], time_s));
  return Object.keys(CAPTIONS).flatMap((kind) => own.filter((image) => image.kind === kind));
}

function optionsPanel(exam, player) {
  const [problem, isVideo] = [problemLine(), !isStills(exam.result)];
  const options = polypOptions(exam.options, { isVideo });
  return panel(
    "Options",
    h(
      "form",
      { class: "stack", onsubmit: problem.guard(() => runAgain(exam, options.read())) },
      options.element,
      row(
        isVideo && button("Mark the caecum here", () => options.setCaecum(player.now())),
        h("button", {}, "Run again"),
      ),
    ),
    problem.element,
  );
}

function card({ exam: { result }, signal }, index, images, player) {
  const [episode, title] = [result.episodes[index], `Episode ${index + 1}`];
  const peakS = episode.peak_s ?? images[0]?.time_s ?? episode.start_s;
  const figure = ({ kind, url }) =>
    h(
      "figure",
      {},
      lazyPicture(url, `${title}: ${CAPTIONS[kind].toLowerCase()}`, signal),
      h("figcaption", { class: "tag" }, CAPTIONS[kind]),
    );
  return h(
    "article",
    { class: result.model.outlines ? "episode outlined" : "episode", "aria-label": title },
    h(
      "div",
      {},
      h("h3", {}, title),
      hint((isStills(result) ? fileSpan : span)(episode)),
      hint(`Peak score ${chance(episode.peak_score)}`),
      button(`Go to ${isStills(result) ? `file ${peakS + 1}` : preciseClock(peakS)}`, () =>
        player.reveal(peakS),
      ),
    ),
    images.map(figure),
    isRedrawn(result) && !images.length && hint("Only the highest episodes have pictures."),
  );
}
