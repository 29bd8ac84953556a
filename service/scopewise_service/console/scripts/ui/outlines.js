// Lesions' outlines, over a picture that is fitted into the same box with `object-fit: contain`.

import { setAttributes, svg } from "../lib/dom.js";
import { newId } from "./controls.js";

const WHOLE = [0, 0, 1, 1];

export function outlines() {
  const id = newId();
  // Only the outer half of the line is drawn, so it covers nothing of the lesion.
  const outside = svg("path", { "clip-rule": "evenodd" });
  const lines = ["edge", "line"].map((kind) => svg("path", { class: kind }));
  const element = svg(
    "svg",
    { class: "outlines", "aria-hidden": true },
    svg("clipPath", { id }, outside),
    svg("g", { "clip-path": `url(#${id})` }, lines),
  );

  /**
   * The view box has the picture's shape, so the browser letterboxes both alike at any size.
   * `crop` is the part of the whole picture that is shown.
   */
  function draw(lesions, width, height, [left, top, right, bottom] = WHOLE) {
    if (!lesions.length) return clear();
    const place = ([x, y]) => [
      ((width * (x - left)) / (right - left)).toFixed(1),
      ((height * (y - top)) / (bottom - top)).toFixed(1),
    ];
    const d = lesions.map(({ outline }) => `M${outline.map(place).join(" ")}Z`).join("");
    setAttributes(element, { viewBox: `0 0 ${width} ${height}` });
    setAttributes(outside, {
      d: `M${-width},${-height}H${2 * width}V${2 * height}H${-width}Z${d}`,
    });
    for (const line of lines) setAttributes(line, { d });
  }

  function clear() {
    for (const line of lines) line.removeAttribute("d");
  }

  return { element, draw, clear };
}
