// The clock face over the keyframe. Its centre can be dragged, and its 12 turned.

import { onDrag, onKeys, setAttributes, show, svg } from "../lib/dom.js";
import { clamp, round } from "../lib/numbers.js";
import { HOURS } from "../lib/vocabulary.js";

// In thousandths of the picture's short side.
const SIDE = 1000;
const [SMALLEST_RIM, LARGEST_RIM, BAND, HUB, BADGE, GRIP] = [175, 490, 78, 50, 32, 60];
const NUDGE = 0.005;

/**
 * `pose` is `{centre, rotation_deg, mirrored}`, and `onMove` gets what the user changed of it.
 * Without `onMove`, the dial is fixed.
 */
export function dial(result, aspect, onMove) {
  const [width, height] = aspect > 1 ? [SIDE * aspect, SIDE] : [SIDE, SIDE / aspect];
  const face = svg("g", { "aria-hidden": true });
  const centreGrip = grip("The dial's centre. Arrow keys move it.", { role: "button" });
  centreGrip.append(svg("path", { class: "cross", d: "M-22,0H22M0,-22V22" }));
  const turnGrip = grip("The direction of 12 o'clock", {
    role: "slider",
    "aria-valuemin": -180,
    "aria-valuemax": 180,
  });
  turnGrip.append(svg("circle", { class: "knob", r: BADGE + 9 }));
  const viewBox = `0 0 ${width} ${height}`;
  const element = svg("svg", { class: "dial", viewBox }, face, onMove && [centreGrip, turnGrip]);
  let pose;

  const moveTo = (x, y) => onMove({ centre: [x, y].map((share) => round(clamp(share, 0, 1), 4)) });
  const nudge = (right, down) => (stride) =>
    moveTo(pose.centre[0] + right * stride * NUDGE, pose.centre[1] + down * stride * NUDGE);
  const turnTo = (degrees) => onMove({ rotation_deg: ((Math.round(degrees) + 540) % 360) - 180 });
  const turn = (sense) => (stride) => turnTo(pose.rotation_deg + sense * stride);
  onDrag(centreGrip, element, moveTo);
  onKeys(centreGrip, {
    ArrowLeft: nudge(-1, 0),
    ArrowRight: nudge(1, 0),
    ArrowUp: nudge(0, -1),
    ArrowDown: nudge(0, 1),
  });
  onDrag(turnGrip, element, (x, y) => {
    const [right, up] = [(x - pose.centre[0]) * width, (pose.centre[1] - y) * height];
    turnTo((Math.atan2(right, up) * 180) / Math.PI);
  });
  onKeys(turnGrip, {
    ArrowLeft: turn(-1),
    ArrowDown: turn(-1),
    ArrowRight: turn(1),
    ArrowUp: turn(1),
  });

  /** A dial that was moved is not shaded, since the probabilities belong to the old sectors. */
  function draw(newPose, { isShaded }) {
    pose = newPose;
    const { hub, atHub, atRim, badgePlace } = geometry(pose, width, height);
    const arc = (hour, place) => [-5, -3, -1, 1, 3, 5].map((tenths) => place(hour + tenths / 10));
    const sector = (hour, inner) => `M${arc(hour, atRim)},${arc(hour, inner).reverse()}Z`;
    const band = (hour) => sector(hour, (along) => atRim(along, BAND));
    const isBiopsy = (hour) => isShaded && result.biopsy_hours.includes(hour);
    // Only the rim is shaded, since a tint would falsify the tissue's own colour.
    const shade = ({ hour, probability }) =>
      svg("path", { class: "shade", opacity: probability, d: band(hour) });
    const outline = (hour, kind) => svg("path", { class: kind, d: sector(hour, atHub) });
    const badge = (hour) =>
      svg(
        "g",
        {
          class: isBiopsy(hour) ? "hour biopsy" : "hour",
          transform: `translate(${badgePlace(hour)})`,
        },
        svg("circle", { r: BADGE }),
        svg("text", {}, hour),
      );
    show(
      face,
      HOURS.map((hour) => svg("path", { class: "ring", d: band(hour) })),
      isShaded && result.hours.map(shade),
      HOURS.map((hour) => outline(hour, "spoke")),
      HOURS.filter(isBiopsy).map((hour) => outline(hour, "site")),
      HOURS.map(badge),
    );
    setAttributes(centreGrip, { transform: `translate(${hub})` });
    setAttributes(turnGrip, {
      transform: `translate(${badgePlace(12)})`,
      "aria-valuenow": pose.rotation_deg,
    });
  }

  return { element, draw };
}

function grip(label, attributes) {
  const reach = svg("circle", { class: "reach", r: GRIP });
  return svg("g", { class: "grip", tabindex: 0, "aria-label": label, ...attributes }, reach);
}

/** The rim is a circle, flattened where the picture ends, so that it covers little of the cervix. */
function geometry({ centre, rotation_deg, mirrored }, width, height) {
  const hub = [centre[0] * width, centre[1] * height];
  const way = (hour) => {
    const bearing = ((rotation_deg + (mirrored ? -30 : 30) * hour) * Math.PI) / 180;
    return [Math.sin(bearing), -Math.cos(bearing)];
  };
  const place = (hour, radius) => way(hour).map((part, axis) => hub[axis] + radius * part);
  const atRim = (hour, inset = 0) => {
    const room = way(hour).map((part, axis) => {
      const toEdge = part > 0 ? [width, height][axis] - hub[axis] : hub[axis];
      return toEdge / Math.max(Math.abs(part), 1e-9);
    });
    return place(hour, clamp(Math.min(...room), SMALLEST_RIM, LARGEST_RIM) - inset);
  };
  const badgePlace = (hour) => {
    const [left, top] = atRim(hour, BAND / 2);
    return [clamp(left, BADGE, width - BADGE), clamp(top, BADGE, height - BADGE)];
  };
  return { hub, atHub: (hour) => place(hour, HUB), atRim, badgePlace };
}
