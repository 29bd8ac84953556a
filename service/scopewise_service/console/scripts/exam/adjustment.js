// The changes that a user makes to a colposcopy's dial and keyframes, until they are run.

import { h, show } from "../lib/dom.js";
import { button, problemLine, row } from "../ui/controls.js";
import { runAgain } from "./actions.js";
import { judgedStage, keyframes } from "./keyframes.js";

/** `onChange` gets all the changed options, each time that one changes. */
export function adjustment(context, invitation, onChange = () => {}) {
  const { exam } = context;
  const problem = problemLine();
  const [strip, status] = [h("div", {}), h("p", { class: "hint", role: "status" })];
  const run = button("Run again", problem.guard(submit), { class: "primary" });
  const undo = button("Reset", reset);
  let changes, isOtherPicture;

  function change(changed) {
    changes = { ...changes, ...changed };
    const isChanged = Object.keys(changes).length > 0;
    const text = isChanged ? "Run again to get probabilities for these changes." : invitation;
    run.disabled = undo.disabled = !isChanged;
    show(status, text, isOtherPicture && " The centre will be found anew, on the new keyframe.");
    onChange(changes);
  }

  function changeKeyframes(changed, stage) {
    isOtherPicture ||= stage === null || stage === judgedStage(exam.result);
    change(changed);
  }

  function reset() {
    [changes, isOtherPicture] = [{}, false];
    show(strip, keyframes(context, changeKeyframes));
    change({});
  }

  function submit() {
    if (changes.stages?.includes("")) throw new Error("Give the stage of every file.");
    // A centre belongs to the picture on which it was placed.
    return runAgain(exam, isOtherPicture ? { ...changes, centre: null } : changes);
  }

  reset();
  const element = h("div", { class: "stack" }, row(run, undo, status), problem.element, strip);
  return { element, change };
}
