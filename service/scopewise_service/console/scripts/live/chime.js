// An optional sound, once for each lesion. A model without outlines sounds once for each alarm.

import { checkbox } from "../ui/controls.js";

const LEAST_GAP_MS = 3000;
const TONES_HZ = [880, 1175];
const TONE_S = 0.14;
const VOLUME = 0.25;

export function chime(signal) {
  // A browser lets a page make sound only after a click or a key.
  const element = checkbox("Sound for each new finding", {
    onchange: () => (audio ??= new AudioContext()).resume(),
  });
  let [audio, heard, soundedAt] = [null, 0, -Infinity];

  /** Findings are numbered upwards. One that comes too soon sounds later, if it is still in view. */
  function note(newest) {
    if (newest <= heard || performance.now() - soundedAt < LEAST_GAP_MS) return;
    heard = newest;
    if (!element.control.checked) return;
    soundedAt = performance.now();
    TONES_HZ.forEach((frequency, index) => tone(frequency, audio.currentTime + index * TONE_S));
  }

  function tone(frequency, startS) {
    const [wave, level] = [new OscillatorNode(audio, { frequency }), new GainNode(audio)];
    level.gain.setValueAtTime(0, startS);
    level.gain.linearRampToValueAtTime(VOLUME, startS + 0.01);
    level.gain.linearRampToValueAtTime(0, startS + TONE_S);
    wave.connect(level).connect(audio.destination);
    wave.start(startS);
    wave.stop(startS + TONE_S);
  }

  signal.addEventListener("abort", () => audio?.close());
  return { element, note, reset: () => (heard = 0) };
}
