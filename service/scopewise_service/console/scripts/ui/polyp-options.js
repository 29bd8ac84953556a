// A colonoscopy's own options. An empty field leaves its option at the default.

import { h } from "../lib/dom.js";
import { parseClock, preciseClock } from "../lib/format.js";
import { field } from "./controls.js";

const number = (value, min, max) =>
  h("input", { type: "number", step: "any", min, max, value, placeholder: "Default" });

export function thresholdField(value) {
  const input = number(value, 0, 1);
  function read() {
    if (!input.value) return null;
    if (input.valueAsNumber > 0 && input.valueAsNumber < 1) return input.valueAsNumber;
    throw new Error("Give a threshold above 0 and below 1.");
  }
  return { element: field("Threshold", input), read };
}

/** `read` gives the options, with null for each default. Stills have only a threshold. */
export function polypOptions(given = {}, { isVideo = true } = {}) {
  const threshold = thresholdField(given.threshold);
  const fps = number(given.fps, 0.5, 30);
  const value = typeof given.caecum_s === "number" ? preciseClock(given.caecum_s) : "";
  const caecum = h("input", { value, placeholder: "m:ss", autocomplete: "off" });

  function readCaecum() {
    // The field shows tenths, and the time that was given may be finer.
    if (caecum.value === value) return given.caecum_s ?? null;
    const timeS = parseClock(caecum.value);
    if (timeS !== null || !caecum.value.trim()) return timeS;
    throw new Error("Give the time at the caecum as 4:05 or 245, or leave it empty.");
  }

  return {
    element: h(
      "fieldset",
      { class: "options" },
      threshold.element,
      isVideo && [field("Frames a second", fps), field("Caecum at", caecum)],
    ),
    read: () => ({
      threshold: threshold.read(),
      fps: fps.value ? fps.valueAsNumber : null,
      caecum_s: readCaecum(),
    }),
    setCaecum: (timeS) => (caecum.value = preciseClock(timeS)),
  };
}
