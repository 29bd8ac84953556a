export const TASKS = ["colposcopy", "colonoscopy", "surgery", "mammography"];
export const STAGES = ["saline", "acetic", "alcohol", "iodine"];
export const SIDES = ["left", "right"];
export const HOURS = Array.from({ length: 12 }, (_, index) => index + 1);

// Okabe and Ito's colours, then Tol's light ones. A phase's number always goes with its colour.
const PHASE_COLOURS = [
  ...["#56b4e9", "#e69f00", "#1fb58a", "#f0e442", "#cc79a7", "#ee8866", "#c8ced4"],
  ...["#99ddff", "#bbcc33", "#ffaabb", "#77aadd", "#eedd88"],
];

export const phaseColour = (index) => PHASE_COLOURS[index % PHASE_COLOURS.length];

export const hasEnded = (exam) => exam.status === "done" || exam.status === "failed";

export const phantomModel = (task) => `${task}-phantom`;
