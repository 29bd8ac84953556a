import { h } from "../lib/dom.js";
import { button, newId, problemLine } from "./controls.js";

/** Resolves to whether the user confirmed. If `action` throws, the dialog stays and says why. */
export function ask(title, content, confirmLabel, action = () => {}, declineLabel = "Cancel") {
  const [id, problem] = [newId(), problemLine()];
  const onsubmit = problem.guard(async () => {
    await action();
    dialog.close("confirmed");
  });
  const buttons = h(
    "div",
    { class: "row end" },
    button(declineLabel, () => dialog.close()),
    h("button", { class: "primary" }, confirmLabel),
  );
  const form = h("form", { class: "stack", onsubmit }, content, problem.element, buttons);
  const dialog = h("dialog", { "aria-labelledby": id }, h("h2", { id }, title), form);
  const dismiss = () => dialog.close();
  addEventListener("hashchange", dismiss);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      removeEventListener("hashchange", dismiss);
      dialog.remove();
      resolve(dialog.returnValue === "confirmed");
    });
  });
}
