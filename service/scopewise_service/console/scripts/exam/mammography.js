import { h } from "../lib/dom.js";
import { chance, words } from "../lib/format.js";
import { badge } from "../ui/answers.js";
import { BENIGN_CAVEAT, comparison } from "../ui/comparison.js";
import { choice, hint, meter, panel } from "../ui/controls.js";

// As mammograms are hung: the patient's right is on the reader's left.
const HANGING = ["right", "left"];
const LABELS = [
  ["benign", "Benign or normal"],
  ["malignant", "Malignant"],
];

export async function mammographyView({ exam: { result }, signal }) {
  const { threshold } = result.model;
  const sides = HANGING.map((side) => ({
    side,
    title: `${words(side)} breast`,
    probability: result.sides.find((score) => score.side === side)?.probability,
  }));
  const assessed = sides.filter(({ probability }) => probability !== undefined);
  const isSuspected = ({ probability }) => Boolean(threshold) && probability >= threshold;

  async function picture({ side, title }) {
    const images = result.images.filter((image) => image.side === side);
    const content = images.length && (await comparison(images, title, signal)).element;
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

  const pair = h("div", { class: "pairs breasts" }, await Promise.all(sides.map(picture)));
  return {
    viewer: h("div", { class: "stack" }, pair, hint(BENIGN_CAVEAT)),
    findings: panel(
      "Probability of malignancy",
      h("div", { class: "answer" }, sides.map(score)),
      threshold && hint(`The model's threshold is ${chance(threshold)}.`),
    ),
    labels: { editor },
  };
}
