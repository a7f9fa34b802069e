// The large view of one sound, with its context and playback.

import { get, media } from "./api.js";
import { $, clamp, short } from "./dom.js";
import { Plot } from "./plot.js";

export const plot = new Plot(8);
const audio = new Audio();
const settings = { zoom: 1, whole_band: false };
let [item, faster, autoplay, played] = [null, 1, false, null];

$("plot").append(plot.node);

const soundOf = (wanted) => media("sound", wanted, { ...settings, faster });

export function preload(wanted) {
  media("picture", wanted, settings).catch(() => {});
  soundOf(wanted).catch(() => {});
}

export function show(wanted) {
  if (wanted === item) return item && plot.setBox(item.box);
  item = wanted;
  audio.pause();
  if (!item) return;
  $("file").textContent = item.file.split(/[\\/]/).at(-1);
  $("file").title = item.file;
  const position = `${Math.floor(item.start / 60)}:${(item.start % 60).toFixed(2).padStart(5, "0")} in`;
  const score = item.score == null ? "" : `score ${short(item.score)}`;
  $("facts").textContent = [item.site, item.time, position, score].filter(Boolean).join(" · ");
  draw();
}

async function draw() {
  const shown = item;
  loadSound(autoplay);
  if (!(await plot.show(media("picture", item, settings), item))) return;
  $("plot").dataset.picture = shown.id;
  showOthers();
}

// The class's other detections and calls in view, so that nobody draws one of them as missed.
export async function showOthers() {
  const [shown, view] = [item, plot.view];
  if (!shown || !view) return;
  const query = { recording: shown.recording, label: shown.label, start: view.start, end: view.end };
  const boxes = await get("nearby", query).catch(() => []);
  const isOwn = (box) => [shown, shown.box].some((own) => Math.abs(box.start - own.start) + Math.abs(box.end - own.end) < 1e-5);
  if (plot.view === view) plot.setOthers(boxes.filter((box) => !isOwn(box)));
}

async function loadSound(andPlay) {
  const turn = (played = { loading: soundOf(item) });
  audio.pause();
  const sound = await turn.loading.catch(() => null);
  if (played !== turn || !sound) return;
  played.sound = sound;
  $("plot").dataset.sound = item?.id;
  const { speed } = sound;
  $("speed").textContent = speed === 1 ? "Real speed" : speed > 1 ? `${short(speed)}× faster` : `${short(1 / speed)}× slower`;
  if (!andPlay) return;
  audio.src = sound.url;
  audio.play().then(follow, () => {}); // It is refused if the next sound comes first.
}

function follow() {
  plot.setPlayhead(audio.paused || !played.sound ? null : played.sound.start + audio.currentTime * played.sound.speed);
  $("play").ariaPressed = !audio.paused;
  if (!audio.paused) requestAnimationFrame(follow);
}

function change(update) {
  return () => {
    Object.assign(settings, update());
    $("whole-band").ariaPressed = settings.whole_band;
    draw();
  };
}

function playAt(times) {
  faster = clamp(faster * times, 1 / 16, 16);
  loadSound(true);
}

export const keys = {
  " ": () => (audio.paused ? loadSound(true) : audio.pause()),
  "[": () => playAt(0.5),
  "]": () => playAt(2),
  "-": change(() => ({ zoom: Math.min(settings.zoom * 2, 1024) })),
  "+": change(() => ({ zoom: Math.max(settings.zoom / 2, 0.5) })),
  b: change(() => ({ whole_band: !settings.whole_band })),
  a: () => {
    $("autoplay").ariaPressed = autoplay = !autoplay;
    loadSound(autoplay);
  },
};
keys["="] = keys["+"];
