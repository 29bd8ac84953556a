// Where live pictures come from. Each source plays in a `video`, and tells the time of its frame.

import { getBlob } from "../api/http.js";

const UNPLAYABLE =
  "This browser can't play the file. Upload it, or send it with `scopewise stream`.";
const CAMERA_FAULTS = {
  NotAllowedError: "The browser may not use the camera. Allow it in the site's settings.",
  NotFoundError: "There is no camera or capture card.",
  NotReadableError: "The camera can't be opened. Another program may have it.",
  OverconstrainedError: "That camera is no longer connected.",
};

/** Capture cards are cameras to a browser. Their names are known once access has been allowed. */
export async function cameras() {
  const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
  return devices.filter((device) => device.kind === "videoinput" && device.deviceId);
}

export async function openCamera(video, deviceId) {
  if (!navigator.mediaDevices) {
    throw new Error("Browsers allow cameras only over HTTPS, or from this machine's own address.");
  }
  const wish = { width: { ideal: 1920 }, ...(deviceId && { deviceId: { exact: deviceId } }) };
  const media = await navigator.mediaDevices.getUserMedia({ video: wish }).catch((error) => {
    throw new Error(CAMERA_FAULTS[error.name] ?? `The camera can't be opened: ${error.message}`);
  });
  video.srcObject = media;
  await video.play();
  const startedAt = performance.now();
  return {
    timeS: () => (performance.now() - startedAt) / 1000,
    ended: happened(media.getVideoTracks()[0], "ended").then(() => "The camera was disconnected."),
    close() {
      for (const track of media.getTracks()) track.stop();
      video.srcObject = null;
    },
  };
}

export async function openFile(video, file) {
  if (!file) throw new Error("Choose a video file.");
  const close = () => {
    URL.revokeObjectURL(video.src);
    video.removeAttribute("src");
    video.load();
  };
  video.src = URL.createObjectURL(file);
  await video.play().catch(() => {});
  // A file whose sound alone is understood plays too.
  if (video.error || !video.videoWidth) {
    close();
    throw new Error(UNPLAYABLE);
  }
  const broken = happened(video, "error").then(() => "The rest of the file can't be played.");
  const ended = Promise.race([happened(video, "ended").then(() => null), broken]);
  return { timeS: () => video.currentTime, ended, close };
}

export const openPhantom = async (video, task, signal) =>
  openFile(video, await getBlob(`/v1/phantoms/${task}`, signal));

const happened = (target, type) =>
  new Promise((resolve) => target.addEventListener(type, resolve, { once: true }));
