// Pictures from the API. An `img` can't send a key, so each is fetched and shown from memory.

import { getBlob } from "../api/http.js";
import { h } from "../lib/dom.js";

/** Resolves once the picture is decoded, so that its size is known and nothing flickers. */
export async function loadPicture(path, alt, signal) {
  const src = URL.createObjectURL(await getBlob(path, signal));
  try {
    const picture = h("img", { src, alt, draggable: "false" });
    await picture.decode();
    return picture;
  } finally {
    URL.revokeObjectURL(src);
  }
}

/** Holds its place, and fetches the picture once that is nearly in view. */
export function lazyPicture(path, alt, signal) {
  const place = h("span", { class: "thumbnail" });
  const watcher = new IntersectionObserver(
    (entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      watcher.disconnect();
      loadPicture(path, alt, signal).then(
        (picture) => place.append(picture),
        () => place.append("No picture"),
      );
    },
    { rootMargin: "600px" },
  );
  watcher.observe(place);
  signal.addEventListener("abort", () => watcher.disconnect());
  return place;
}
