// What the random sample says about one class.

import { get } from "./api.js";
import { $, element, short, ticks, whole } from "./dom.js";

const FRAME = { left: 44, right: 508, top: 10, bottom: 252 };
let [label, turn] = [null, null];

export async function openPrecision(chosen, name) {
  label = chosen;
  $("precision-title").textContent = `Precision for ${name}`;
  $("threshold").value = "";
  await update(true);
  $("precision").showModal();
}

async function update(first = false) {
  if (!$("wanted").value || !$("wanted").checkValidity()) return;
  const mine = (turn = {});
  const report = await get("precision", { label, threshold: $("threshold").value || null, wanted: $("wanted").value });
  if (turn !== mine) return;
  $("estimate").hidden = !report.at;
  $("no-estimate").hidden = Boolean(report.at);
  $("no-estimate").firstChild.textContent = report.needed
    ? `Precision is measured on the random sample alone. A first estimate needs ${report.needed} verdicts there, ` +
      `and it has ${report.heard}. Four times as many halve the interval.`
    : "This class has no detections.";
  $("unused").textContent = report.unused
    ? `${whole(report.unused)} verdict(s) from a random sample are not used: they were drawn under other scores, ` +
      "or come after a sound that has no verdict yet. They count once the sample reaches them."
    : "";
  if (!report.at) return;
  if (first) $("threshold").value = short(report.at.threshold);
  const { precision, calls, detections } = report.at;
  fill($("at"), {
    Precision: precision ? interval(precision, (share) => share.toFixed(2)) : "No detection scores this high",
    "True calls": `${interval(calls, whole)} of ${whole(detections)}`,
    Sample: `${whole(report.heard)} verdicts; 95% intervals`,
  });
  const describe = (at) => (at ? `${short(at.threshold)}, which keeps ${whole(at.detections)}` : "None, on this sample");
  fill($("reaching"), { "Likely from": describe(report.reaching.estimated), "Assured from": describe(report.reaching.assured) });
  $("methods").textContent = report.methods;
  $("copy").textContent = "Copy";
  drawCurve(report.curve, report.at.threshold);
}

const interval = ([value, low, high], text) => `${text(value)} (${text(low)}–${text(high)})`;

function fill(list, facts) {
  list.replaceChildren(...Object.entries(facts).flatMap(([name, text]) => [element("dt", "", name), element("dd", "", text)]));
}

function shape(tag, attributes, text = "") {
  const node = document.createElementNS($("curve").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

function drawCurve(curve, threshold) {
  const { left, right, top, bottom } = FRAME;
  const low = curve[0].threshold;
  const span = curve.at(-1).threshold - low || 1;
  const x = (score) => left + ((score - low) / span) * (right - left);
  const y = (share) => bottom - share * (bottom - top);
  const points = (name) => curve.map((step) => `${x(step.threshold)},${y(step[name])}`);
  $("curve").replaceChildren(
    ...ticks(0, 1, 5).flatMap((share) => [
      shape("line", { class: "rule", x1: left, x2: right, y1: y(share), y2: y(share) }),
      shape("text", { x: left - 6, y: y(share) + 4, "text-anchor": "end" }, share),
    ]),
    ...ticks(low, low + span, 7).map((score) => shape("text", { x: x(score), y: bottom + 16, "text-anchor": "middle" }, score)),
    shape("text", { x: (left + right) / 2, y: bottom + 34, "text-anchor": "middle" }, "Threshold"),
    shape("text", { transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, "Precision"),
    shape("polygon", { class: "interval", points: [...points("low"), ...points("high").reverse()].join(" ") }),
    shape("polyline", { class: "value", points: points("precision").join(" ") }),
    shape("line", { class: "chosen", x1: x(threshold), x2: x(threshold), y1: top, y2: bottom }),
  );
  $("curve").onclick = (event) => {
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform($("curve").getScreenCTM().inverse());
    const distance = (step) => Math.abs(x(step.threshold) - point.x);
    $("threshold").value = curve.reduce((best, step) => (distance(step) < distance(best) ? step : best)).threshold;
    update();
  };
}

$("threshold").oninput = $("wanted").oninput = () => update();
$("copy").onclick = async () => {
  await navigator.clipboard.writeText($("methods").textContent);
  $("copy").textContent = "Copied";
};
