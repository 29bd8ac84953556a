import { currentCaller, may } from "../api/caller.js";
import { getJson, getModels } from "../api/http.js";
import { h } from "../lib/dom.js";
import { worklistPanel } from "../worklist/panel.js";
import { phantomPanel } from "./phantoms.js";
import { uploadPanel } from "./upload.js";

// Made once, so that an upload goes on while other pages are looked at.
let uploading = null;

export async function homePage(signal) {
  const [caller, models, limits] = await Promise.all([
    currentCaller(),
    getModels(signal),
    getJson("/v1/limits", signal),
  ]);
  const [title, worklist] = [h("h1", {}, "Exams"), worklistPanel(caller, limits, signal)];
  if (!may(caller, "clinician")) return [title, worklist];
  uploading ??= uploadPanel(limits);
  uploading.offer(models);
  const panels = [uploading.element, worklist, phantomPanel(models, signal)];
  return [title, h("div", { class: "home" }, panels)];
}
