// Sends a video's newest picture whenever the stream is free for one.

const LONGEST_SIDE = 1280;
const JPEG_QUALITY = 0.9;
const MOST_FPS = 10;

/** Only new pictures are sent, so a frozen source gets no fresh answer. Returns how to stop. */
export function sendFrames(video, source, stream, onSent) {
  const canvas = document.createElement("canvas");
  let [request, lastS, isEncoding] = [null, -Infinity, false];

  async function offer() {
    request = video.requestVideoFrameCallback(offer);
    const [timeS, takenAt] = [source.timeS(), performance.now()];
    if (isEncoding || !stream.isFree || timeS - lastS < 1 / MOST_FPS) return;
    isEncoding = true;
    const picture = await snapshot(video, canvas).finally(() => (isEncoding = false));
    if (!picture || !stream.isFree) return;
    lastS = timeS;
    stream.send(picture, timeS);
    onSent(takenAt);
  }

  request = video.requestVideoFrameCallback(offer);
  return () => video.cancelVideoFrameCallback(request);
}

function snapshot(video, canvas) {
  const scale = Math.min(LONGEST_SIDE / Math.max(video.videoWidth, video.videoHeight), 1);
  canvas.width = Math.round(scale * video.videoWidth);
  canvas.height = Math.round(scale * video.videoHeight);
  const pen = canvas.getContext("2d");
  pen.imageSmoothingQuality = "high";
  pen.drawImage(video, 0, 0, canvas.width, canvas.height);
  return new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", JPEG_QUALITY));
}
