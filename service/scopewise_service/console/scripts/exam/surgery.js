import { h } from "../lib/dom.js";
import { clock, count, span, words } from "../lib/format.js";
import { joined, lasting } from "../lib/stretches.js";
import { phaseColour } from "../lib/vocabulary.js";
import { phaseAnswer, phaseName } from "../ui/answers.js";
import { button, cells, meter, panel, table } from "../ui/controls.js";
import { chart, lane, ribbon } from "../ui/lanes.js";
import { durationOf } from "../ui/player.js";
import { recorded } from "./recorded.js";
import { stretchEditor } from "./stretch-editor.js";

export function surgeryView(context) {
  const { result } = context.exam;
  const durationS = durationOf(result);
  const phases = Object.keys(result.steps[0].probabilities);
  const points = result.steps.map(({ time_s, phase, probabilities, intervals }) => {
    const [low, high] = intervals[phase];
    return { time_s, value: probabilities[phase], low, high };
  });
  const doubts = result.steps.filter((step) => !step.confident).map(secondOf);
  const phaseRibbon = (segments) =>
    ribbon(segments, durationS, "phases", (segment) => ({
      colour: phaseColour(phases.indexOf(segment.phase)),
      text: phases.indexOf(segment.phase) + 1,
      title: `${words(segment.phase)}, ${span(segment)}`,
    }));
  const uncertain = joined(doubts.map(({ start_s, end_s }) => ({ start_s, end_s })));
  const { player, readout, showReviewed } = recorded(context, {
    answers: result.steps,
    present: phaseAnswer,
    lanes: [
      lane("Probability of the phase, and its 95% interval", chart(points, durationS)),
      lane("Phase", phaseRibbon(result.segments)),
      lane("Uncertain", ribbon(uncertain, durationS, "uncertain")),
    ],
  });
  player.seek(result.steps[0].time_s);

  const draw = (findings) => showReviewed(findings && phaseRibbon(findings.segments));

  function editor(earlier) {
    const labels = phases.map((phase, index) => [`${index + 1}  ${words(phase)}`, { phase }]);
    const { element, finished } = stretchEditor({
      stretches: (earlier ?? result).segments,
      labels: [...labels, ["No phase", null]],
      nameOf: (segment) => words(segment.phase),
      durationS: Math.max(durationS, result.segments.at(-1).end_s),
      player,
      onChange: (segments) => draw({ segments }),
    });
    return { element, findings: () => ({ segments: finished() }) };
  }

  return {
    viewer: player.element,
    findings: readout,
    details: durations(result.segments, doubts, phases, player),
    labels: { describe, editor, draw },
  };
}

function secondOf({ time_s, phase }) {
  const second = Math.floor(time_s + 1e-6);
  return { start_s: second, end_s: second + 1, phase };
}

function describe({ segments }) {
  const phases = new Set(segments.map((segment) => segment.phase));
  return `${count(phases.size, "phase")} in ${count(segments.length, "segment")}, as on the timeline`;
}

function durations(segments, doubts, phases, player) {
  const entry = (phase) => {
    const [own, doubted] = [segments, doubts].map((all) =>
      all.filter((one) => one.phase === phase),
    );
    if (!own.length)
      return h(
        "tr",
        { class: "absent" },
        cells(phaseName(phase, phases), "Not seen", "", "", "", ""),
      );
    // A segment starts on a whole second, and its first frame may come later in that second.
    const visit = () => player.reveal(own[0].start_s + 0.999);
    return h(
      "tr",
      {},
      cells(
        phaseName(phase, phases),
        clock(lasting(own)),
        meter(lasting(own) / lasting(segments)),
        clock(lasting(doubted)),
        own.length,
        button(clock(own[0].start_s), visit, { class: "link" }),
      ),
    );
  };
  const headings = ["Phase", "Duration", "Share", "Uncertain", "Segments", "First at"];
  return panel("Phases", h("div", { class: "durations" }, table(headings, phases.map(entry))));
}
