// Sends a video's newest picture whenever the stream is free for one.

const LONGEST_SIDE = 1280;
const JPEG_QUALITY = 0.9;
const LEAST_GAP_S = 1 / 10;
/** Outlines follow the video. This lets every frame of 30 a second through, and half of 60. */
const LEAST_OUTLINED_GAP_S = 1 / 40;

/**
 * Only new pictures are sent, so a frozen source gets no fresh answer. Call `offer` when the stream
 * may have become free, so that a picture that came meanwhile need not wait for the next.
 */
export function sendFrames(video, source, stream) {
  const canvas = document.createElement("canvas");
  let [request, unsent, newest, lastS] = [null, null, null, -Infinity];

  function notePicture() {
    request = video.requestVideoFrameCallback(notePicture);
    unsent = newest = { timeS: source.timeS(), takenAt: performance.now() };
    offer();
  }

  function offer() {
    if (!unsent || !stream.isFree || !video.videoWidth) return;
    const { timeS, takenAt } = unsent;
    if (timeS - lastS < (stream.model.outlines ? LEAST_OUTLINED_GAP_S : LEAST_GAP_S)) return;
    [unsent, lastS] = [null, timeS];
    stream.send(snapshot(video, canvas), timeS, takenAt);
  }

  /** The stream's clock runs on while its source stalls. */
  const nowS = () => (newest ? newest.timeS + (performance.now() - newest.takenAt) / 1000 : null);

  request = video.requestVideoFrameCallback(notePicture);
  return { offer, nowS, stop: () => video.cancelVideoFrameCallback(request) };
}

function snapshot(video, canvas) {
  const scale = Math.min(LONGEST_SIDE / Math.max(video.videoWidth, video.videoHeight), 1);
  canvas.width = Math.round(scale * video.videoWidth);
  canvas.height = Math.round(scale * video.videoHeight);
  const pen = canvas.getContext("2d");
  pen.imageSmoothingQuality = "high";
  pen.drawImage(video, 0, 0, canvas.width, canvas.height);
  // Chromium's `toBlob` waits until the page is idle, which can take several frames.
  const text = atob(canvas.toDataURL("image/jpeg", JPEG_QUALITY).split(",")[1]);
  const file = new Uint8Array(text.length);
  for (let index = 0; index < file.length; index++) file[index] = text.charCodeAt(index);
  return file;
}
