import { getJson, getModels } from "../api/http.js";
import { h } from "../lib/dom.js";
import { examList } from "./exam-list.js";
import { phantomPanel } from "./phantoms.js";
import { uploadPanel } from "./upload.js";

// Made once, so that an upload goes on while other pages are looked at.
let uploading = null;

export async function homePage(signal) {
  const [models, limits, list] = await Promise.all([
    getModels(signal),
    getJson("/v1/limits", signal),
    examList(signal),
  ]);
  uploading ??= uploadPanel(limits);
  uploading.offer(models);
  return [
    h("h1", {}, "Exams"),
    h(
      "div",
      { class: "home" },
      h("div", { class: "stack" }, uploading.element, phantomPanel(models, signal)),
      list,
    ),
  ];
}
