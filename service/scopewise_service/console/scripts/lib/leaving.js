// Asks before a page is left with work that has not been saved.

let hasUnsavedWork = null;

export function protectWork(isUnsaved, signal) {
  if (signal.aborted) return;
  hasUnsavedWork = isUnsaved;
  signal.addEventListener("abort", discardWork);
}

export const discardWork = () => (hasUnsavedWork = null);

export const mayLeave = () =>
  !hasUnsavedWork?.() || confirm("Your review has not been saved. Leave, and lose it?");

addEventListener("beforeunload", (event) => hasUnsavedWork?.() && event.preventDefault());
