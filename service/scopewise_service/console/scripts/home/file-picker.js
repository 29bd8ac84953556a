// The drop zone, and what a task needs to know about each file.

import { h, show } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { SIDES, STAGES } from "../lib/vocabulary.js";
import { option } from "../ui/controls.js";

const PER_FILE = {
  colposcopy: { name: "stages", noun: "stage", values: STAGES, otherwise: "Find the stage" },
  mammography: { name: "sides", noun: "side", values: SIDES, otherwise: "Side from DICOM" },
};
const byName = new Intl.Collator(undefined, { numeric: true });

export function filePicker(onChange) {
  let [files, selects, task] = [[], [], null];
  const listing = h("ol", { class: "files" });
  const input = h("input", { type: "file", multiple: true, onchange: () => take(input.files) });
  const zone = h(
    "label",
    {
      class: "drop-zone",
      ondragover: () => zone.classList.add("over"),
      ondragleave: () => zone.classList.remove("over"),
      ondrop: ({ dataTransfer }) => {
        zone.classList.remove("over");
        if (!input.matches(":disabled")) take(dataTransfer.files);
      },
    },
    input,
    h("strong", {}, "Drop a recording here, or choose one"),
    h("span", { class: "hint" }, "One video or several stills, DICOM too. Names are not sent."),
  );

  function take(chosen) {
    // The order of a drop is arbitrary, and that of stills matters.
    files = [...chosen].sort((a, b) => byName.compare(a.name, b.name));
    input.value = "";
    list();
    onChange();
  }

  function list() {
    const isVideo = files.length === 1 && files[0].type.startsWith("video/");
    const asked = !isVideo && PER_FILE[task];
    selects = asked ? files.map((file) => selectFor(file, asked)) : [];
    const entry = (file, index) =>
      h(
        "li",
        {},
        h("span", { class: "file-name" }, file.name),
        h("span", { class: "hint" }, bytes(file.size)),
        selects[index],
      );
    show(listing, files.map(entry));
  }

  function chosen() {
    const given = selects.map((select) => select.value).filter(Boolean);
    if (!given.length) return { files, options: {} };
    const { name, noun } = PER_FILE[task];
    if (given.length < files.length) throw new Error(`Give the ${noun} of every file, or of none.`);
    return { files, options: { [name]: given } };
  }

  function setTask(name) {
    if (name === task) return;
    task = name;
    list();
  }

  const element = h("div", { class: "stack" }, zone, listing);
  return { element, chosen, setTask, clear: () => take([]) };
}

const selectFor = (file, { noun, values, otherwise }) =>
  h(
    "select",
    { "aria-label": `The ${noun} of ${file.name}` },
    option("", otherwise),
    values.map((value) => option(value)),
  );
