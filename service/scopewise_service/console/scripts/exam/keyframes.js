// A colposcopy's keyframes, and the choice of others.

import { h, show } from "../lib/dom.js";
import { preciseClock, words } from "../lib/format.js";
import { lastBy } from "../lib/numbers.js";
import { at } from "../lib/stretches.js";
import { STAGES } from "../lib/vocabulary.js";
import { button, hint, option } from "../ui/controls.js";
import { ask } from "../ui/dialog.js";
import { lane, ribbon } from "../ui/lanes.js";
import { lazyPicture } from "../ui/picture.js";
import { durationOf, isStills, player } from "../ui/player.js";

/** `onChange` gets the options that the user changed. */
export function keyframes(context, onChange) {
  const strip = isStills(context.exam.result) ? stillStrip : videoStrip;
  return h("ul", { class: "keyframes", "aria-label": "Keyframes" }, strip(context, onChange));
}

function videoStrip(context, onChange) {
  const { result, options } = context.exam;
  const given = { ...options.stage_times_s };
  return STAGES.map((stage) => {
    const item = h("li", {});
    const found = result.keyframes.find((keyframe) => keyframe.stage === stage);

    function draw(timeS, state) {
      const attributes = {
        "aria-label": `Pick the ${stage} keyframe`,
        disabled: !context.previews.length,
      };
      show(
        item,
        thumbnail(context, timeS, `The ${stage} keyframe`),
        h("strong", {}, words(stage)),
        hint(timeS === undefined ? "Not found" : [preciseClock(timeS), state && `, ${state}`]),
        context.mayRerun && button("Pick…", pick, attributes),
      );
    }

    async function pick() {
      const timeS = await askForFrame(context, stage, given[stage] ?? found?.time_s ?? 0);
      if (timeS === null) return;
      given[stage] = timeS;
      draw(timeS, "changed");
      item.lastChild.focus();
      onChange({ stage_times_s: { ...given } });
    }

    draw(found?.time_s, found && roleOf(found, result));
    return item;
  });
}

function stillStrip(context, onChange) {
  const { result, options } = context.exam;
  const keyframeAt = (position) => result.keyframes.find((one) => one.time_s === position);
  const stillAt = (position) => result.stills?.find((one) => one.time_s === position);
  const selects = Array.from({ length: result.input.frames_read }, (_, position) => {
    const chosen = options.stages?.[position] ?? (keyframeAt(position) ?? stillAt(position))?.stage;
    const disabled = !context.previews.length || !context.mayRerun;
    return h(
      "select",
      { "aria-label": `The stage of file ${position + 1}`, disabled, onchange: report },
      !chosen && option("", "Stage…"),
      STAGES.map((stage) => option(stage, words(stage), stage === chosen)),
    );
  });

  function roleAt(position) {
    const keyframe = keyframeAt(position);
    if (result.stills?.length)
      return roleAmongStills(position, result) || (keyframe?.used ? "reference" : "not judged");
    return keyframe ? roleOf(keyframe, result) || "keyframe" : "no keyframe";
  }

  function report() {
    onChange({ stages: selects.map((select) => select.value) });
  }

  return selects.map((select, position) =>
    h(
      "li",
      {},
      thumbnail(context, position, `File ${position + 1}`),
      h("strong", {}, `File ${position + 1}`),
      hint(words(roleAt(position))),
      select,
    ),
  );
}

/** The stage whose keyframe the dial lies on. */
export function judgedStage({ keyframes, images, stills }) {
  if (stills?.length) return stills[0].stage;
  const timeS = images.find((image) => image.kind === "observed")?.time_s;
  return keyframes.findLast((keyframe) => keyframe.used && keyframe.time_s === timeS)?.stage;
}

function roleOf(keyframe, result) {
  if (!keyframe.used) return "unused";
  if (result.stills?.length) return roleAmongStills(keyframe.time_s, result);
  return keyframe.stage === judgedStage(result) ? "judged" : "";
}

function roleAmongStills(timeS, { stills }) {
  const index = stills.findIndex((still) => still.time_s === timeS);
  if (index < 0) return "";
  return index === 0 ? "under the dial" : "judged";
}

function thumbnail({ exam, previews, signal }, timeS, alt) {
  if (timeS !== undefined && at(exam.result.withheld, timeS)) {
    return h("span", { class: "thumbnail" }, hint("No picture: it may show faces."));
  }
  if (timeS === undefined || !previews.length) return h("span", { class: "thumbnail" });
  const index = Math.max(lastBy(previews, timeS), 0);
  return lazyPicture(`/v1/exams/${exam.id}/previews/${index}`, alt, signal);
}

/** Resolves to a time, or to null if the user thinks better of it. */
async function askForFrame(context, stage, startS) {
  const { result } = context.exam;
  const durationS = durationOf(result);
  const marks = result.keyframes.map((one) => ({ ...one, start_s: one.time_s, end_s: one.time_s }));
  const describe = (mark) => ({ text: words(mark.stage) });
  const open = new AbortController();
  const picker = player(
    { ...context, signal: open.signal },
    { lanes: lane("Keyframes", ribbon(marks, durationS, "marks", describe)) },
  );
  picker.seek(startS);
  const isChosen = await ask(`Pick the ${stage} keyframe`, picker.element, "Use this frame");
  open.abort();
  return isChosen ? picker.now() : null;
}
