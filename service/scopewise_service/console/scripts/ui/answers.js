// One frame's answer, as an exam and the live page both show it.

import { h } from "../lib/dom.js";
import { chance, interval, words } from "../lib/format.js";
import { phaseColour } from "../lib/vocabulary.js";
import { hint, meter } from "./controls.js";

export const headline = (...content) => h("p", { class: "headline" }, content);

export const badge = (text, kind = "") => h("span", { class: `badge ${kind}` }, text);

export const verdictBadge = (verdict) =>
  badge(words(verdict), verdict === "rejected" ? "warning" : "affirmed");

export function phaseName(phase, phases) {
  const index = phases.indexOf(phase);
  const key = h("span", { class: "key", style: { "--colour": phaseColour(index) } }, index + 1);
  return h("span", { class: "phase" }, key, h("span", {}, words(phase)));
}

export function phaseAnswer({ phase, probabilities, intervals, confident, prediction_set }) {
  const phases = Object.keys(probabilities);
  const others = prediction_set.filter((name) => name !== phase);
  const bar = (name) => meter(probabilities[name], intervals[name]);
  const other = (name) =>
    h(
      "div",
      { class: "other" },
      phaseName(name, phases),
      hint(`${chance(probabilities[name])} (${interval(intervals[name])})`),
      bar(name),
    );
  return [
    headline(phaseName(phase, phases)),
    h(
      "p",
      { class: "figures" },
      h("strong", {}, chance(probabilities[phase])),
      ` interval ${interval(intervals[phase])}`,
      confident ? badge("Confident") : badge("Uncertain", "warning"),
    ),
    bar(phase),
    h("h3", {}, "Also plausible"),
    others.length ? others.map(other) : hint("No other phase."),
  ];
}

export const POLYP_VERDICTS = { alarm: "Polyp suspected", calm: "Below the threshold" };

export const polypState = ({ score }, { threshold }) => (score >= threshold ? "alarm" : "calm");

export const polypAnswer = (frame, model) => [
  typeof model.threshold === "number" && headline(POLYP_VERDICTS[polypState(frame, model)]),
  polypScore(frame, model),
];

export function polypScore({ score }, { threshold, outlines }) {
  const hasThreshold = typeof threshold === "number";
  return [
    h(
      "p",
      { class: "figures" },
      h("strong", {}, `Score ${chance(score)}`),
      hasThreshold && ` threshold ${threshold.toFixed(2)}`,
    ),
    meter(score),
    !outlines && hint("This model draws no outlines, even where it suspects a polyp."),
  ];
}

export const noAnswer = (reason) => [headline("Not assessed"), hint(words(reason))];
