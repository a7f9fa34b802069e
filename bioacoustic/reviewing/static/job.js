// The command that a button started: its progress, and its result or error.

import { post } from "./api.js";
import { $, showText } from "./dom.js";

const TITLES = {
  fit: { running: "Fitting a detector", done: "The detector is fitted", failed: "The fit failed", stopped: "The fit was stopped" },
  search: { running: "Learning and ranking", done: "Ranked again", failed: "Ranking failed", stopped: "Ranking was stopped" },
};
let last = null;

export async function startJob(name) {
  showJob(await post("start", { name }));
  if (name === "fit") $("job").showModal();
}

export function showJob(job) {
  if (!job) return;
  const [running, output] = [job.status === "running", $("job-output")];
  const title = `${TITLES[job.name][job.status]} · ${job.seconds} s`;
  showText($("job-chip"), title);
  $("job-title").textContent = title;
  $("job-command").textContent = `In ${job.folder}: ${job.command}`;
  const text = job.output || (running ? "Starting…" : "");
  if (output.textContent !== text) {
    const atEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 30;
    output.textContent = text;
    if (atEnd) output.scrollTop = output.scrollHeight;
  }
  $("job-stop").hidden = !running;
  const run = job.output.match(/^Report: (.*)[\\/]report\.html/m)?.[1];
  const next = run ? `Next: bioacoustic detect "${job.folder}/${run}" AUDIO --out DIR` : "";
  $("job-note").textContent = running ? "You can close this and go on checking." : next;
  if (last === "running" && job.status === "done") output.scrollTop = 0; // The score is at the top.
  $("fit").disabled = $("search").disabled = running;
  // Only a failed ranking interrupts: a fit ends minutes later, in the middle of other work.
  if (last === "running" && job.status === "failed" && job.name === "search") $("job").showModal();
  $("job-chip").classList.toggle("failed", job.status === "failed");
  last = job.status;
}

$("job-chip").onclick = () => $("job").showModal();
$("job-stop").onclick = async () => showJob(await post("stop"));
