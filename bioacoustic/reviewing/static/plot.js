// A spectrogram with its axes and boxes. A box and a view are both `{start, end, low, high}`, in seconds and Hz.

import { clamp, element, ticks } from "./dom.js";

const SMALLEST_DRAG = 6;
const percent = (share) => `${100 * share}%`;

export class Plot {
  constructor(tickCount) {
    this.tickCount = tickCount;
    this.area = element("div", "area");
    this.node = element("div", "plot", this.area);
    this.marks = element("div", "marks");
    this.own = element("div", "box own");
    this.others = element("div", "");
    this.playhead = element("div", "playhead");
    this.playhead.hidden = true;
    this.marks.append(this.others, this.own, this.playhead);
  }

  // Resolves to the view, or to null if the picture failed or another was asked for meanwhile.
  async show(loading, item) {
    const turn = (this.turn = {});
    const blank = setTimeout(() => this.turn === turn && this.area.replaceChildren(), 60);
    this.view = null;
    try {
      const view = await loading;
      const image = Object.assign(new Image(), { src: view.url, alt: "Spectrogram", draggable: false });
      await image.decode();
      if (this.turn !== turn) return null;
      this.view = view;
      this.others.replaceChildren();
      this.area.replaceChildren(image, this.marks, ...this.axes(item.start));
      this.setBox(item.box);
      return view;
    } catch (error) {
      if (this.turn === turn) this.area.replaceChildren(element("div", "fault", error.message));
      return null;
    } finally {
      clearTimeout(blank);
    }
  }

  // Time is counted from the start of the detection, so that milliseconds stay legible an hour into a file.
  axes(origin) {
    const { start, end, low, high } = this.view;
    const [seconds, timeUnit] = end - start < 0.5 ? [1e-3, "ms"] : [1, "s"];
    const [hertz, pitchUnit] = high > 3000 ? [1e3, "kHz"] : [1, "Hz"];
    const nodes = [element("span", "tick time unit", timeUnit), element("span", "tick pitch unit", pitchUnit)];
    const add = (kind, side, value, share) => {
      nodes.push(element("span", `tick ${kind}`, String(value).replace("-", "−")));
      nodes.at(-1).style[side] = percent(share);
    };
    const room = 0.45 / this.tickCount; // For the units.
    for (const value of ticks((start - origin) / seconds, (end - origin) / seconds, this.tickCount)) {
      const share = this.x(origin + value * seconds);
      if (share < 1 - room) add("time", "left", value, share);
    }
    for (const value of ticks(low / hertz, high / hertz, this.tickCount)) {
      if (this.y(value * hertz) > room * 1.3) add("pitch", "top", value, this.y(value * hertz));
    }
    return nodes;
  }

  x(time) {
    return (time - this.view.start) / (this.view.end - this.view.start);
  }

  y(pitch) {
    return (this.view.high - pitch) / (this.view.high - this.view.low);
  }

  place(node, box) {
    const top = clamp(this.y(box.high ?? Infinity), 0, 1);
    const bottom = clamp(this.y(box.low ?? 0), 0, 1);
    const [left, right] = [this.x(box.start), this.x(box.end)];
    Object.assign(node.style, { left: percent(left), width: percent(right - left) });
    Object.assign(node.style, { top: percent(top), height: percent(bottom - top) });
    return node;
  }

  setBox(box) {
    this.box = box;
    if (this.view) this.place(this.own, box);
  }

  setOthers(boxes) {
    this.others.replaceChildren(...boxes.map((box) => this.place(element("div", `box other ${box.verdict}`), box)));
  }

  setPlayhead(time) {
    this.playhead.hidden = time == null || !this.view;
    if (!this.playhead.hidden) this.playhead.style.left = percent(this.x(time));
  }

  // Calls `corrected` with the box after an edge was dragged, and `drawn` with a new one.
  allowDragging(corrected, drawn) {
    for (const edge of ["low", "high", "start", "end"]) {
      this.own.append(element("div", `edge ${edge}`));
      this.own.lastChild.dataset.edge = edge;
    }
    this.marks.onpointerdown = (down) => {
      if (!this.view || down.button) return;
      const [view, before, from] = [this.view, this.box, this.pointAt(down)];
      const edge = down.shiftKey ? null : down.target.dataset.edge;
      const node = edge ? this.own : this.others.appendChild(element("div", "box"));
      let box = null;
      this.marks.setPointerCapture(down.pointerId);
      this.marks.onpointermove = (move) => {
        if (this.view !== view) return;
        const sizes = [Math.abs(move.clientX - down.clientX), Math.abs(move.clientY - down.clientY)];
        if (!box && (edge ? Math.max(...sizes) < 2 : Math.min(...sizes) < SMALLEST_DRAG)) return;
        box = edge ? moved(before, edge, this.pointAt(move), view) : between(from, this.pointAt(move));
        this.place(node, box);
      };
      this.marks.onlostpointercapture = () => {
        this.marks.onpointermove = null;
        if (!edge) node.remove();
        if (this.view !== view || !box) return;
        if (box.end <= box.start || (box.high != null && box.high <= box.low)) return this.setBox(before);
        if (edge || (!down.shiftKey && isInside(box, before))) corrected(box);
        else drawn(box);
      };
    };
  }

  pointAt(event) {
    const [frame, view] = [this.marks.getBoundingClientRect(), this.view];
    const across = clamp((event.clientX - frame.left) / frame.width, 0, 1);
    const down = clamp((event.clientY - frame.top) / frame.height, 0, 1);
    const time = Number((view.start + across * (view.end - view.start)).toFixed(5));
    return { time, pitch: Number((view.high - down * (view.high - view.low)).toFixed(1)) };
  }
}

function between(one, other) {
  const [start, end] = [one.time, other.time].sort((a, b) => a - b);
  const [low, high] = [one.pitch, other.pitch].sort((a, b) => a - b);
  return { start, end, low, high };
}

function moved(box, edge, point, view) {
  if (edge === "start" || edge === "end") {
    const kept = box[edge === "start" ? "end" : "start"];
    return { ...box, start: Math.min(kept, point.time), end: Math.max(kept, point.time) };
  }
  const kept = edge === "low" ? (box.high ?? view.high) : (box.low ?? view.low);
  return { ...box, low: Math.min(kept, point.pitch), high: Math.max(kept, point.pitch) };
}

function isInside(box, outer) {
  const [time, pitch] = [(box.start + box.end) / 2, (box.low + box.high) / 2];
  return time > outer.start && time < outer.end && pitch > (outer.low ?? 0) && pitch < (outer.high ?? Infinity);
}
