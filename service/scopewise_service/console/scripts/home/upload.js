// From chosen files to a queued exam.

import { upload } from "../api/upload.js";
import { h, show } from "../lib/dom.js";
import { bytes, words } from "../lib/format.js";
import { TASKS } from "../lib/vocabulary.js";
import { patientFields, patientFieldset } from "../patient/fields.js";
import { button, choice, field, offerModels, panel, problemLine, row } from "../ui/controls.js";
import { hindsightOption } from "../ui/hindsight.js";
import { polypOptions } from "../ui/polyp-options.js";
import { filePicker } from "./file-picker.js";

const MISMATCH =
  "Nothing was stored. Check that it is this patient's file. An empty field is read from the file.";

export function uploadPanel(limits) {
  let [models, transfer] = [[], null];
  const problem = problemLine();
  const picker = filePicker(() => show(problem.element));
  const patient = patientFields();
  const model = h("select", { required: true });
  const tasks = TASKS.map((name) => [name, words(name)]);
  const task = choice("Examination", tasks, TASKS[0], () => offer(models));
  const taskOptions = { colonoscopy: polypOptions(), surgery: hindsightOption() };
  const bar = h("progress", { "aria-label": "Upload" });
  const status = h("p", { class: "hint", role: "status" });
  const cancel = button("Cancel upload", () => {
    transfer.abort();
    show(status, "Cancelling…");
  });
  const sending = h("div", { class: "stack", hidden: true }, bar, row(cancel));
  const submit = h("button", { class: "primary" }, "Analyse");
  const inputs = h(
    "fieldset",
    { class: "stack" },
    task,
    picker.element,
    patientFieldset(patient),
    Object.values(taskOptions).map((own) => own.element),
    h("div", { class: "row bottom" }, field("Model", model), submit),
  );
  const form = h(
    "form",
    { class: "stack", onsubmit: problem.guard(send) },
    inputs,
    sending,
    status,
  );
  const element = panel("New exam", form, problem.element);

  function offer(available) {
    models = available;
    const isKept = models.some((one) => one.name === model.value && one.task === task.value);
    offerModels(model, models, task.value, isKept ? model.value : undefined);
    picker.setTask(task.value);
    offerOptions();
  }

  function offerOptions() {
    for (const [name, own] of Object.entries(taskOptions)) {
      own.element.hidden = own.element.disabled = name !== task.value;
    }
  }

  async function send() {
    const { files, options } = picker.chosen();
    const size = checkedSize(files, limits);
    Object.assign(options, taskOptions[task.value]?.read());
    const order = {
      task: task.value,
      model: model.value,
      options,
      files,
      patient: patient.filled(),
    };
    const onProgress = (share) => {
      bar.value = share;
      show(status, share < 1 ? `Sent ${bytes(share * size)} of ${bytes(size)}` : "Checking…");
    };
    const onWait = () => show(status, "Waiting for the server. The upload will go on.");
    transfer = new AbortController();
    setSending(true);
    onProgress(0);
    try {
      const exam = await upload(order, { onProgress, onWait, signal: transfer.signal });
      picker.clear();
      patient.clear();
      if (element.isConnected) location.hash = `#/exams/${exam.id}`;
      show(status);
    } catch (error) {
      show(status, error.name === "AbortError" && "The upload was cancelled.");
      throw patient.explain(error, MISMATCH);
    } finally {
      setSending(false);
    }
  }

  function setSending(isSending) {
    inputs.disabled = isSending;
    sending.hidden = !isSending;
    (isSending ? cancel : submit).focus();
  }

  offerOptions();
  addEventListener("beforeunload", (event) => inputs.disabled && event.preventDefault());
  return { element, offer };
}

/** A browser would send everything before it read the server's refusal. */
function checkedSize(files, { max_files, max_upload_bytes }) {
  const size = files.reduce((sum, file) => sum + file.size, 0);
  if (!files.length) throw new Error("Choose a video or its parts, or one or more stills.");
  if (files.length > max_files) throw new Error(`The limit is ${max_files} stills. Choose fewer.`);
  if (size > max_upload_bytes) {
    throw new Error(
      `That is ${bytes(size)}, and this server's limit is ${bytes(max_upload_bytes)}. ` +
        "Split the recording, or compress it.",
    );
  }
  return size;
}
