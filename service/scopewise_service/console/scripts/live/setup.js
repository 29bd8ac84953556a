// The choice of task, source, model and patient.

import { h, show } from "../lib/dom.js";
import { words } from "../lib/format.js";
import { phantomModel } from "../lib/vocabulary.js";
import { patientFields, patientFieldset } from "../patient/fields.js";
import { choice, field, offerModels, option } from "../ui/controls.js";
import { thresholdField } from "../ui/polyp-options.js";
import { cameras, openCamera, openFile, openPhantom } from "./sources.js";

const TASKS = ["surgery", "colonoscopy"];
const SOURCES = ["camera", "file", "phantom"];
const named = (values) => values.map((value) => [value, words(value)]);

export function liveSetup(models, onTask, signal) {
  const task = choice("Examination", named(TASKS), TASKS[0], (name) => {
    refresh();
    onTask(name);
  });
  const source = choice("Source", named(SOURCES), SOURCES[0], refresh);
  const model = h("select", { required: true });
  const [device, file] = [h("select", {}), h("input", { type: "file" })];
  const patient = patientFields();
  const threshold = thresholdField();
  const polyps = h("fieldset", {}, threshold.element);
  const fields = {
    camera: field("Camera or capture card", device),
    file: field("Video file", file),
  };

  function refresh() {
    for (const [name, one] of Object.entries(fields)) one.hidden = name !== source.value;
    polyps.hidden = polyps.disabled = task.value !== "colonoscopy";
    offerModels(
      model,
      models,
      task.value,
      source.value === "phantom" ? phantomModel(task.value) : undefined,
    );
  }

  async function listCameras() {
    const entry = ({ deviceId, label }) =>
      option(deviceId, label || "Camera", deviceId === device.value);
    show(device, option("", "The browser's choice"), (await cameras()).map(entry));
  }

  function query() {
    const given = !polyps.hidden && threshold.read();
    return { task: task.value, model: model.value, ...(given && { threshold: given }) };
  }

  function open(video) {
    if (source.value === "camera") return openCamera(video, device.value).finally(listCameras);
    if (source.value === "file") return openFile(video, file.files[0]);
    return openPhantom(video, task.value, signal);
  }

  refresh();
  listCameras();
  navigator.mediaDevices?.addEventListener("devicechange", listCameras, { signal });
  return {
    element: h(
      "fieldset",
      { class: "stack" },
      task,
      source,
      Object.values(fields),
      field("Model", model),
      polyps,
      patientFieldset(patient),
    ),
    patient,
    query,
    open,
  };
}
