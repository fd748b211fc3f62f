// Transcribes a file, or what the microphone hears.

import { element, onFile, open, showProblem, since } from "./page.js";

const [transcript, record, language, audio] = ["transcript", "record", "language", "audio"].map(element);
const nameOf = (code) => new Intl.DisplayNames(["en"], { type: "language" }).of(code);

async function monoSamples(file, rate) {
  const decoded = await new OfflineAudioContext(1, 1, rate).decodeAudioData(await file.arrayBuffer()).catch(() => {
    throw new Error("This browser cannot decode that recording. Fix: use a WAV, MP3 or Ogg file.");
  });
  const channels = Array.from({ length: decoded.numberOfChannels }, (_, at) => decoded.getChannelData(at));
  return channels[0].map((_, at) => channels.reduce((sum, channel) => sum + channel[at], 0) / channels.length);
}

open((model) => {
  const { sampling_rate: rate, languages } = model.config;
  let [running, recorder] = [null, null];

  async function transcribe(file, signal) {
    const samples = await monoSamples(file, rate);
    signal.throwIfAborted();
    URL.revokeObjectURL(audio.src);
    Object.assign(audio, { src: URL.createObjectURL(file), hidden: false });
    const began = performance.now();
    let heard;
    for await (const piece of model.transcribe(samples, { signal, language: language.value || undefined })) {
      transcript.append(transcript.textContent ? piece.text : piece.text.trimStart());
      heard = piece.language;
    }
    const length = `${(samples.length / rate).toFixed(1)} s of ${heard ? nameOf(heard) : "speech"}`;
    element("speed").textContent = `${length} in ${since(began).toFixed(1)} s`;
  }

  async function start(file) {
    running?.abort();
    const own = running = new AbortController();
    showProblem(null);
    [transcript.textContent, element("speed").textContent] = ["", ""];
    [transcript.ariaBusy, element("stop").hidden] = ["true", false];
    await transcribe(file, own.signal).catch(showProblem);
    if (own === running) [transcript.ariaBusy, element("stop").hidden] = ["false", true];
  }

  async function listen() {
    const microphone = await navigator.mediaDevices.getUserMedia({ audio: true }).catch(({ message }) => {
      throw new Error(`The microphone cannot be used (${message}). Fix: allow it for this page, or choose a recording.`);
    });
    recorder = new MediaRecorder(microphone);
    recorder.ondataavailable = ({ data }) => {
      microphone.getTracks().forEach((track) => track.stop());
      [recorder, record.textContent] = [null, "Record"];
      start(data);
    };
    recorder.start();
    record.textContent = "Finish recording";
  }

  onFile(start);
  element("stop").onclick = () => running.abort();
  record.onclick = async () => {
    if (recorder) return recorder.stop();
    record.disabled = true;
    await listen().catch(showProblem);
    record.disabled = false;
  };
  const options = Object.keys(languages).map((code) => new Option(nameOf(code), code));
  language.append(...options.sort((a, b) => a.text.localeCompare(b.text)));
  element("languages").hidden = options.length === 0;
});
