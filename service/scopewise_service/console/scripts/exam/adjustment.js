// The changes that a user makes to a colposcopy's dial and keyframes, until they are run.

import { h, show } from "../lib/dom.js";
import { button, problemLine, row } from "../ui/controls.js";
import { runAgain } from "./actions.js";
import { keyframes } from "./keyframes.js";

/** `onChange` gets all the changed options, each time that one changes. */
export function adjustment(context, invitation, onChange = () => {}) {
  const { exam, mayRerun } = context;
  const problem = problemLine();
  const [strip, status] = [h("div", {}), h("p", { class: "hint", role: "status" })];
  const run = button("Run again", problem.guard(submit), { class: "primary" });
  const undo = button("Reset", reset);
  let changes;

  const isChanged = () => Object.keys(changes).length > 0;

  function change(changed) {
    changes = { ...changes, ...changed };
    const text = isChanged() ? "Run again to get probabilities for these changes." : invitation;
    run.disabled = undo.disabled = !isChanged();
    show(status, text);
    onChange(changes);
  }

  function reset() {
    changes = {};
    show(strip, keyframes(context, change));
    change({});
  }

  function submit() {
    if (changes.stages?.includes("")) throw new Error("Give the stage of every file.");
    return runAgain(exam, changes);
  }

  reset();
  const controls = mayRerun && [row(run, undo, status), problem.element];
  const element = h("div", { class: "stack" }, controls, strip);
  return { element, change, isChanged };
}
