// The small parts that every page is made of.

import { h, show } from "../lib/dom.js";
import { cssShare, words } from "../lib/format.js";
import { phantomModel } from "../lib/vocabulary.js";

let lastId = 0;
export const newId = () => `part-${++lastId}`;

export const button = (label, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, label);

export function field(label, control) {
  control.id ||= newId();
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control);
}

export const checkbox = (label, attributes) =>
  h("label", { class: "check" }, h("input", { type: "checkbox", ...attributes }), label);

export const option = (value, label = words(value), selected = false) =>
  h("option", { value, selected }, label);

/** A row of radio buttons. Its `value` is the chosen one's. */
export function choice(legend, entries, chosen, onChange = () => {}) {
  const name = newId();
  const radios = entries.map(([value, label]) => {
    const onchange = () => onChange(value);
    const input = h("input", { type: "radio", name, value, checked: value === chosen, onchange });
    return h("label", {}, input, h("span", {}, label));
  });
  const group = h("fieldset", {}, h("legend", {}, legend), h("div", { class: "choice" }, radios));
  return Object.defineProperty(group, "value", {
    get: () => group.querySelector(":checked")?.value,
  });
}

/** Offers a task's models. A phantom model is never the default. */
export function offerModels(select, models, task, chosen = `${task}-starter`) {
  const names = models.filter((model) => model.task === task).map((model) => model.name);
  const preferred = names.includes(chosen)
    ? chosen
    : names.find((name) => name !== phantomModel(task));
  return show(
    select,
    !preferred && option("", names.length ? "Choose a model" : "There is none for this task"),
    names.map((name) => option(name, name, name === preferred)),
  );
}

export const panel = (title, ...content) =>
  h("section", { class: "panel", "aria-label": title }, h("h2", {}, title), content);

export const hint = (...text) => h("p", { class: "hint" }, text);

export const row = (...content) => h("div", { class: "row" }, content);

/** A bar for a probability, with a bracket for its interval if it has one. */
export function meter(share, [low, high] = []) {
  const bracket = { left: cssShare(low), width: cssShare(high - low) };
  return h(
    "span",
    { class: "meter", "aria-hidden": true },
    h("span", { class: "meter-fill", style: { width: cssShare(share) } }),
    low !== undefined && h("span", { class: "meter-interval", style: bracket }),
  );
}

export function table(headings, rows) {
  const heading = (text) => h("th", { scope: "col" }, text);
  return h("table", {}, h("thead", {}, h("tr", {}, headings.map(heading))), h("tbody", {}, rows));
}

export const cells = (...content) => content.map((one) => h("td", {}, one));

/** A place for what went wrong. `guard` makes a handler that runs once at a time, and reports here. */
export function problemLine() {
  const element = h("p", { class: "problem", role: "alert" });
  const guard = (work) => {
    let isBusy = false;
    return async (event) => {
      const control = event?.submitter ?? event?.currentTarget;
      event?.preventDefault();
      if (isBusy) return;
      show(element);
      isBusy = true;
      control?.setAttribute("aria-busy", true);
      try {
        await work();
      } catch (error) {
        if (error.name !== "AbortError") show(element, error.message);
      }
      isBusy = false;
      control?.removeAttribute("aria-busy");
    };
  };
  return { element, guard };
}
