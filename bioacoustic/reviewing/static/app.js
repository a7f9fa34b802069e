// The page: the class and mode, the grid, and the keys.

import { get, media } from "./api.js";
import { chooseClass } from "./classes.js";
import { $, element, short, showText, whole } from "./dom.js";
import * as focus from "./focus.js";
import { showJob, startJob } from "./job.js";
import { Plot } from "./plot.js";
import { openPrecision } from "./precision.js";
import { isAnswered, PAGE, Queue, unsaved } from "./queue.js";

const COLUMNS = 3;
const POLL_MILLISECONDS = 1500;
const MARKS = { yes: "✓ yes", no: "✗ no", unsure: "? unsure" };
const HINT = "Drag an edge to correct the box. Drag elsewhere to add a missed call. Press ? for all keys.";
const ENDS = {
  best: ["Every detection has a verdict", "Choose another class, or fit a detector."],
  uncertain: ["Every detection has a verdict", "Choose another class, or fit a detector."],
  random: ["Every detection has a verdict", "Precision is now known exactly."],
  history: ["The history is filled", "Each site and occasion has a confirmed call, or no detection left. Run `bioacoustic summarize --confirmed`."],
  checked: ["No verdicts yet", "What you answer for this class is listed here, where you can change it."],
};
let [state, queue, numbered] = [null, null, []];
let tiles = new Map();

const fail = (message, replace = true) => (replace || $("error").hidden) && showText($("error"), message);
const nameOf = (label) => state.classes.find((each) => each.label === label)?.name ?? label;

function open(label, mode) {
  const opened = new Queue(label, mode, () => opened === queue && render(), fail);
  queue = opened;
  if (!$("error").textContent.startsWith("Not saved")) fail("");
  $("label").value = label;
  for (const button of $("modes").children) button.ariaPressed = button.dataset.mode === mode;
  render();
  queue.refill();
}

function render() {
  const { item, progress } = queue;
  $("work").hidden = !item;
  focus.show(item ?? null);
  renderGrid();
  if (item) $("hint").textContent = item.box !== item.saved && !item.saving ? "The box is saved with your Yes or Unsure." : HINT;
  $("empty").hidden = !queue.finished;
  if (!progress) return;
  if (queue.finished) showEnd(...ending());
  renderProgress(progress);
  queue.items.slice(queue.cursor + 1, queue.cursor + 4).forEach(focus.preload);
  for (const next of queue.items.slice(queue.cursor, queue.pageStart + 2 * PAGE)) media("picture", next).catch(() => {});
}

function ending() {
  const { mode, progress } = queue;
  if (mode === "checked" || progress.of) return ENDS[mode];
  if (mode === "history" && state.classes.find((each) => each.label === queue.label)?.detections) {
    return ["No detection has an occasion", "A history needs recordings with start times, within their site's deployment."];
  }
  return [`No detections of ${nameOf(queue.label)}`, "Nothing reached the threshold. Least certain has any weaker candidates. This page notices when new results are written."];
}

function showEnd(title, text) {
  $("empty").firstChild.textContent = title;
  $("empty").lastChild.textContent = text;
}

function renderProgress({ done, of, yes, no, unsure }) {
  const skipped = queue.items.slice(0, queue.cursor).some((item) => !isAnswered(item));
  const texts = {
    history: `${whole(done)} of ${whole(of)} sites and occasions settled`,
    random: `${whole(done)} in the sample, of ${whole(of)}${skipped ? ". It stops at the first sound that you skipped" : ""}`,
  };
  $("progress").textContent = texts[queue.mode] ?? `${whole(done)} of ${whole(of)} checked`;
  // A sample is never all of them, so its bar fills towards the next hundred.
  $("bar").max = (queue.mode === "random" ? Math.min(of, 100 * (Math.floor(done / 100) + 1)) : of) || 1;
  $("bar").value = done;
  $("tally").textContent = `${whole(yes)} yes · ${whole(no)} no · ${whole(unsure)} unsure`;
}

function renderGrid() {
  tiles = new Map(queue.page.map((item) => [item, tiles.get(item) ?? newTile(item)]));
  for (const [item, { node, plot, mark }] of tiles) {
    node.className = `tile ${item.saving ? "saving" : (item.verdict ?? "")} ${item === queue.item ? "current" : ""}`;
    const score = item.score == null ? "" : short(item.score);
    mark.textContent = item.saving ? "saving…" : item.other ? `→ ${nameOf(item.other.label)}` : (MARKS[item.verdict] ?? score);
    plot.setBox(item.box);
  }
  const nodes = [...tiles.values()].map((tile) => tile.node);
  const same = nodes.length === $("grid").children.length && nodes.every((node, place) => node === $("grid").children[place]);
  if (!same) $("grid").replaceChildren(...nodes);
}

function newTile(item) {
  const [plot, mark] = [new Plot(4), element("b", "")];
  const title = element("span", "", item.cell ?? (item.time ? `${item.time.slice(0, 16)} ${item.site}` : item.file.split(/[\\/]/).at(-1)));
  const node = element("div", "tile", element("div", "caption", title, mark), plot.node);
  node.title = item.file;
  node.onclick = () => queue.move(queue.items.indexOf(item) - queue.cursor);
  node.ondblclick = focus.keys[" "];
  plot.show(media("picture", item), item);
  return { node, plot, mark };
}

function answer(verdict, other = null, items = [queue.item]) {
  if (other === queue.label) [verdict, other] = ["yes", null];
  if (!items.length) return;
  queue.answer(items, verdict, other).then(() => other && poll());
  queue.advance();
  render();
}

const keys = {
  ...focus.keys,
  y: () => answer("yes"),
  n: () => answer("no"),
  u: () => answer("unsure"),
  N: () => answer("no", null, queue.page.filter((item) => !isAnswered(item) && !tiles.get(item).node.querySelector(".fault"))),
  c: () => chooseClass(numbered, (label) => answer("no", label)),
};
for (let digit = 1; digit <= 9; digit++) keys[digit] = () => numbered[digit - 1] && answer("no", numbered[digit - 1]);

const keysWithoutSound = {
  z: () => queue.undo().then(focus.showOthers),
  p: () => openPrecision(queue.label, nameOf(queue.label)).catch((error) => fail(error.message)),
  "?": () => $("help").showModal(),
  arrowleft: () => queue.move(-1),
  arrowright: () => queue.move(1),
  arrowup: () => queue.move(-COLUMNS),
  arrowdown: () => queue.move(COLUMNS),
};
const actionOf = (key) => queue && (keysWithoutSound[key] ?? (queue.item && keys[key]));

document.onkeydown = (event) => {
  const letter = event.key.toLowerCase(); // Caps Lock must not turn one No into a page of them.
  const key = letter === "n" && event.shiftKey ? "N" : letter;
  const shortcut = (event.ctrlKey || event.metaKey || event.altKey) && !["z", "[", "]"].includes(key);
  const choosing = event.target === $("label") && /^arrow|^ $/.test(key);
  const action = !shortcut && !choosing && !document.querySelector("dialog[open]") && actionOf(key);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) action();
};

for (const button of document.querySelectorAll("[data-key]")) button.onclick = () => actionOf(button.dataset.key)?.();
for (const button of document.querySelectorAll(".close")) button.onclick = () => button.parentNode.close();
for (const button of $("modes").children) button.onclick = () => open(queue.label, button.dataset.mode);
for (const name of ["fit", "search"]) $(name).onclick = () => startJob(name).catch((error) => fail(error.message));
$("open-precision").onclick = keysWithoutSound.p;
$("open-help").onclick = keysWithoutSound["?"];
$("go-random").onclick = () => {
  $("precision").close();
  open(queue.label, "random");
};
$("label").onchange = () => {
  $("label").blur();
  open($("label").value, queue.mode);
};
// After a click, Space must play, and not press that button again.
document.onclick = (event) => event.detail && event.target.closest("body > :not(dialog) button")?.blur();
window.onbeforeunload = (event) => void (unsaved && event.preventDefault());

focus.plot.allowDragging(
  (box) => {
    const item = Object.assign(queue.item, { box });
    const verdict = item.saving ?? item.verdict;
    if (item.other || (verdict && verdict !== "no")) queue.answer([item], verdict, item.other?.label);
    render();
  },
  (box) => queue.draw(box).then(focus.showOthers),
);

function showState(latest) {
  const before = state;
  state = latest;
  document.title = `${state.folder} · review`;
  $("folder").textContent = state.folder;
  $("search").hidden = state.kind !== "search";
  showText($("problems"), state.problems.join("\n"));
  showJob(state.job);
  // A class keeps its digit for as long as the page is open.
  numbered = [...new Set([...numbered, ...state.classes.map((each) => each.label)])];
  if (JSON.stringify(state.classes) !== JSON.stringify(before?.classes)) {
    const options = state.classes.map((each) => new Option(`${each.name} (${whole(each.detections)})`, each.label));
    $("label").replaceChildren(...options);
    if (queue) $("label").value = queue.label;
  }
  for (const node of [$("label"), $("modes"), $("open-precision"), $("fit"), $("status")]) node.hidden = !numbered.length;
  if (!numbered.length) {
    showEnd("No detections", "Nothing was found in these recordings. Try a lower --threshold. This page notices when new results are written.");
    $("empty").hidden = false;
  } else if (!queue) open(state.last?.label ?? numbered[0], state.last?.mode ?? "best");
  else if (state.ranking !== before.ranking && (!queue.item || state.job?.name === "search")) open(queue.label, queue.mode);
  else if (state.ranking !== before.ranking || state.verdicts !== before.verdicts) queue.refill();
}

async function poll() {
  try {
    showState(await get("state"));
  } catch (error) {
    showText($("problems"), $("error").textContent.endsWith(error.message) ? "" : error.message);
  }
}

for (;;) {
  await poll();
  await new Promise((done) => setTimeout(done, state?.job?.status === "running" ? 500 : POLL_MILLISECONDS));
}
