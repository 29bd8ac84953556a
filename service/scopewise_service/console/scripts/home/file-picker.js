// The drop zone, and what a task needs to know about each file.

import { h, show } from "../lib/dom.js";
import { bytes } from "../lib/format.js";
import { SIDES, STAGES } from "../lib/vocabulary.js";
import { button, option } from "../ui/controls.js";

const PER_FILE = {
  colposcopy: { name: "stages", noun: "stage", values: STAGES, otherwise: "Find the stage" },
  mammography: { name: "sides", noun: "side", values: SIDES, otherwise: "Side from DICOM" },
};
const byName = new Intl.Collator(undefined, { numeric: true });

export function filePicker(onChange) {
  let [files, selects, task] = [[], [], null];
  const selectOf = new Map();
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
    h(
      "span",
      { class: "hint" },
      "A video, its parts, or stills. DICOM too. File names are not sent.",
    ),
  );

  function take(chosen) {
    // The order of a drop is arbitrary, and that of stills matters.
    const batch = [...chosen].sort((a, b) => byName.compare(a.name, b.name));
    input.value = "";
    keep([...files, ...batch.filter((file) => !files.some((held) => isSame(held, file)))]);
  }

  function keep(kept) {
    files = kept;
    for (const file of selectOf.keys()) if (!files.includes(file)) selectOf.delete(file);
    list();
    onChange();
  }

  function remove(file) {
    keep(files.filter((held) => held !== file));
    input.focus();
  }

  function list() {
    const asked = !files.every((file) => file.type.startsWith("video/")) && PER_FILE[task];
    for (const file of asked ? files : []) {
      if (!selectOf.has(file)) selectOf.set(file, selectFor(file, asked));
    }
    selects = asked ? files.map((file) => selectOf.get(file)) : [];
    const entry = (file, index) =>
      h(
        "li",
        {},
        h("span", { class: "file-name" }, file.name),
        h("span", { class: "hint" }, bytes(file.size)),
        selects[index],
        button("×", () => remove(file), { class: "quiet", "aria-label": `Remove ${file.name}` }),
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
    selectOf.clear();
    list();
  }

  const element = h("div", { class: "stack" }, zone, listing);
  return { element, chosen, setTask, clear: () => keep([]) };
}

const isSame = (a, b) => ["name", "size", "lastModified"].every((fact) => a[fact] === b[fact]);

const selectFor = (file, { noun, values, otherwise }) =>
  h(
    "select",
    { "aria-label": `The ${noun} of ${file.name}` },
    option("", otherwise),
    values.map((value) => option(value)),
  );
