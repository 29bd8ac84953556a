// Corrects labels over time by painting: a stretch is given a label, whatever it had before.

import { h, show } from "../lib/dom.js";
import { parseClock, preciseClock, span } from "../lib/format.js";
import { overlaid, without } from "../lib/stretches.js";
import { button, field, hint, option, problemLine, row } from "../ui/controls.js";

/**
 * `labels` are `[name, fields]`, where the fields go into the stretch and null ones clear it.
 * `onChange` gets each new list of stretches.
 */
export function stretchEditor({ stretches, labels, nameOf, durationS, player, onChange }) {
  const versions = [stretches];
  const problem = problemLine();
  const listing = h("ul", { class: "stretches" });
  const time = () => h("input", { inputmode: "decimal", placeholder: "m:ss", autocomplete: "off" });
  const [from, to] = [time(), time()];
  const label = h(
    "select",
    {},
    labels.map(([name], index) => option(index, name)),
  );
  const undo = button("Undo", () => {
    versions.pop();
    refresh();
  });

  function paint() {
    const [startS, endS] = [from, to].map((input) => parseClock(input.value));
    if (startS === null || endS === null) throw new Error("Give both times, as in 1:05 or 65.");
    const stretch = { start_s: startS, end_s: Math.min(endS, durationS) };
    if (startS >= durationS) throw new Error(`The recording ends at ${preciseClock(durationS)}.`);
    if (endS <= startS) throw new Error("The stretch must end after it starts.");
    const [, fields] = labels[label.value];
    const before = versions.at(-1);
    change(fields ? overlaid(before, { ...stretch, ...fields }) : without(before, stretch));
    from.value = to.value = "";
  }

  function change(changed) {
    versions.push(changed);
    refresh();
  }

  function refresh() {
    undo.disabled = versions.length === 1;
    show(listing, versions.at(-1).map(entry));
    onChange(versions.at(-1));
  }

  function entry(one) {
    const remove = () => {
      change(without(versions.at(-1), one));
      undo.focus();
    };
    return h(
      "li",
      {},
      button(span(one), () => player.seek(one.start_s), { class: "link" }),
      h("span", {}, nameOf(one)),
      button("×", remove, { class: "quiet", "aria-label": `Remove ${span(one)}` }),
    );
  }

  const timeField = (name, input) => {
    const take = () => (input.value = preciseClock(player.now()));
    const here = button("Here", take, { "aria-label": `${name} here` });
    return h("div", { class: "row bottom tight" }, field(name, input), here);
  };

  /** A stretch that was typed and never applied would be lost without a word. */
  function finished() {
    if (from.value || to.value)
      throw new Error("Apply the typed stretch first, or clear its times.");
    return versions.at(-1);
  }

  refresh();
  const element = h(
    "div",
    { class: "stack" },
    listing,
    h(
      "form",
      { class: "stack", onsubmit: problem.guard(paint) },
      hint("Label a stretch anew. “Here” takes the time of the picture."),
      h("div", { class: "pairs" }, timeField("From", from), timeField("To", to)),
      field("Label", label),
      row(h("button", {}, "Apply"), undo),
      problem.element,
    ),
  );
  return { element, finished };
}
