import { h } from "../lib/dom.js";
import { chance, ordinal, words } from "../lib/format.js";
import { badge } from "../ui/answers.js";
import { BENIGN_CAVEAT, comparison, hasBenignPicture, withheldReasons } from "../ui/comparison.js";
import { cells, choice, hint, meter, panel, table } from "../ui/controls.js";

// As mammograms are hung: the patient's right is on the reader's left.
const HANGING = ["right", "left"];
const LABELS = [
  ["benign", "Benign or normal"],
  ["malignant", "Malignant"],
];
const MASS_SCORES =
  "A mass's score is the probability that it is a mass. " +
  "Its malignancy is the probability that it is malignant, if it is one.";

export async function mammographyView({ exam: { result }, signal }) {
  const { threshold, outlines } = result.model;
  const both = HANGING.map((side) => ({
    side,
    title: `${words(side)} breast`,
    ...result.sides.find((score) => score.side === side),
  }));
  const assessed = both.filter(({ probability }) => probability !== undefined);
  // A film that was sent and is unusable keeps its place, so that it is not overlooked.
  const isOneFilm = outlines && assessed.length === 1 && !result.not_assessed.length;
  const sides = isOneFilm ? assessed : both;
  const isSuspected = ({ probability }) => Boolean(threshold) && probability >= threshold;

  async function picture({ side, title }) {
    const images = result.images.filter((image) => image.side === side);
    const reasons = withheldReasons(result).filter((reason) => concerns(reason, side));
    const content = images.length && (await comparison(images, title, signal, reasons)).element;
    return h(
      "section",
      { class: "stack", "aria-label": title },
      h("h2", {}, title),
      content || hint("Not assessed."),
    );
  }

  const score = (one) => [
    h("h3", {}, one.title),
    assessed.includes(one)
      ? [
          h(
            "p",
            { class: "figures" },
            h("strong", {}, chance(one.probability)),
            isSuspected(one) && badge("Suspicious", "warning"),
          ),
          meter(one.probability),
          outlines && masses(one.lesions),
        ]
      : hint("Not assessed."),
  ];

  function editor(earlier) {
    const groups = assessed.map((one) => {
      const isMalignant =
        earlier?.sides.find(({ side }) => side === one.side).malignant ?? isSuspected(one);
      return choice(one.title, LABELS, isMalignant ? "malignant" : "benign");
    });
    const label = ({ side }, index) => ({ side, malignant: groups[index].value === "malignant" });
    return {
      element: h("div", { class: "stack" }, groups),
      findings: () => ({ sides: assessed.map(label) }),
    };
  }

  const pictures = await Promise.all(sides.map(picture));
  const films = isOneFilm ? pictures : h("div", { class: "pairs breasts" }, pictures);
  return {
    viewer: h("div", { class: "stack" }, films, hasBenignPicture(result) && hint(BENIGN_CAVEAT)),
    findings: panel(
      "Probability of malignancy",
      h("div", { class: "answer" }, sides.map(score)),
      threshold && hint(`The model's threshold is ${chance(threshold)}.`),
      assessed.some(({ lesions }) => lesions?.length) && hint(MASS_SCORES),
      isOneFilm && hint(`Only the ${assessed[0].side} breast was sent.`),
    ),
    labels: { editor },
  };
}

/** A warning has no side of its own. One that names neither breast is about both. */
function concerns(message, side) {
  const named = HANGING.filter((one) => message.toLowerCase().includes(`${one} breast`));
  return !named.length || named.includes(side);
}

/** The order from the top tells the outlines apart, and holds however the picture was cropped. */
function masses(lesions) {
  if (!lesions.length) return hint("No mass is marked.");
  const fromTop = lesions.toSorted((a, b) => a.peak[1] - b.peak[1]);
  const place = (mass) =>
    lesions.length > 1 ? `${ordinal(fromTop.indexOf(mass) + 1)} from the top` : "As outlined";
  const entry = (mass) =>
    h("tr", {}, cells(place(mass), chance(mass.score), chance(mass.malignancy)));
  return table(["Mass", "Score", "Malignancy"], lesions.map(entry));
}
