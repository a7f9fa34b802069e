// The sounds of one class and mode, the place among them, and the verdicts that are on their way to the disk.

import { get, post } from "./api.js";

export const PAGE = 12;
const AHEAD = 2 * PAGE;
const MOST = 5000;

// Verdicts are sent one after another, so that an undo never overtakes what it undoes.
let sending = Promise.resolve();
const undoable = [];
export let unsaved = 0;

export class Queue {
  // `changed()` is called after every change, and `failed(message, replace)` if something could not be done.
  constructor(label, mode, changed, failed) {
    Object.assign(this, { label, mode, changed, failed, items: [], cursor: 0, progress: null, edits: 0 });
  }

  get item() {
    return this.items[this.cursor];
  }

  // Whether the server has said, since the last verdict, that nothing is left.
  get finished() {
    return !this.item && this.taken === this.edits && !unsaved;
  }

  get pageStart() {
    return this.cursor - (this.cursor % PAGE);
  }

  get page() {
    return this.items.slice(this.pageStart, this.pageStart + PAGE);
  }

  // Ask what comes next. The page in view stays as it is, except in a history, where each answer decides the next.
  async refill() {
    if (this.refilling) return void (this.again = true);
    this.refilling = true;
    do {
      this.again = false;
      const edits = this.edits;
      const skipped = this.items.filter((item, place) => place < this.pageStart + PAGE && !item.verdict).length;
      const count = Math.min((this.mode === "checked" ? this.pageStart + PAGE : skipped) + AHEAD, MOST);
      try {
        const answer = await get("queue", { label: this.label, mode: this.mode, count });
        if (edits === this.edits) this.take(answer);
      } catch (error) {
        this.failed(error.message, false);
      }
    } while (this.again);
    this.refilling = false;
  }

  take({ items, progress }) {
    const known = new Map(this.items.map((item) => [item.id, item]));
    const end = this.mode === "history" ? this.cursor + 1 : this.pageStart + PAGE;
    const kept = this.items.filter((item, place) => place < end || isAnswered(item));
    const keptIds = new Set(kept.map((item) => item.id));
    const settled = new Set(kept.filter((item) => (item.saving ?? item.verdict) === "yes").map((item) => item.cell));
    const fresh = items.map(withBox).filter((item) => !keptIds.has(item.id) && !(item.cell && settled.has(item.cell)));
    this.items = [...kept, ...fresh.map((item) => known.get(item.id) ?? item)];
    [this.progress, this.taken] = [progress, this.edits];
    this.changed();
  }

  move(steps) {
    this.cursor = Math.max(Math.min(this.cursor + steps, this.items.length - 1), 0);
    this.changed();
    this.refill();
  }

  // On to the next sound with no verdict, then back to any that was skipped, and then past the end.
  advance() {
    if (this.mode === "checked") return this.move(1);
    const open = (item) => !isAnswered(item);
    const places = [this.items.findIndex((item, place) => place > this.cursor && open(item)), this.items.findIndex(open)];
    this.cursor = places.find((place) => place >= 0) ?? this.items.length;
  }

  // `other` is the class that the sound really is.
  answer(items, verdict, other = null) {
    const rows = items.flatMap((item) => [
      { ...rowOf(item, verdict), chosen: item.chosen ?? this.mode },
      ...(item.other ? [drawnRow(item, item.other.label, item.other.box, "")] : []),
      ...(other ? [drawnRow(item, other, item.box, "yes")] : []),
    ]);
    for (const item of items) item.saving = verdict;
    const cell = verdict === "yes" && items[0].cell;
    if (cell) {
      const current = this.item;
      this.items = this.items.filter((item) => item.cell !== cell || isAnswered(item));
      this.cursor = Math.max(this.items.indexOf(current), 0);
    }
    const after = items.map((item) => ({ verdict, other: other && { label: other, box: item.box }, saved: item.box }));
    return this.send(rows, items, after);
  }

  draw(box) {
    return this.send([drawnRow(this.item, this.label, box, "yes")], [], []);
  }

  send(rows, items, after) {
    const turn = ++this.edits;
    for (const item of items) item.turn = turn;
    return this.inTurn(async () => {
      try {
        const { undo } = await post("verdicts", {}, rows);
        const before = items.map(({ verdict, other, saved }) => ({ verdict, other, saved, box: saved }));
        undoable.push({ rows: undo, queue: this, items, before });
        items.forEach((item, place) => Object.assign(item, after[place]));
      } catch (error) {
        this.goTo(items[0]);
        throw error;
      } finally {
        for (const item of items) if (item.turn === turn) item.saving = null;
      }
    });
  }

  undo() {
    this.edits++;
    return this.inTurn(async () => {
      const last = undoable.at(-1);
      if (!last) return;
      await post("verdicts", {}, last.rows);
      undoable.pop();
      last.items.forEach((item, place) => Object.assign(item, last.before[place]));
      for (const item of last.queue === this ? [] : last.items) {
        Object.assign(this.items.find((own) => own.id === item.id) ?? {}, { verdict: item.verdict });
      }
      this.goTo(last.items[0]);
    });
  }

  inTurn(work) {
    unsaved++;
    sending = sending
      .then(work)
      .then(() => this.failed(""), (error) => this.failed(`Not saved. ${error.message}`))
      .then(() => {
        unsaved--;
        this.edits++;
        this.changed();
        this.refill();
      });
    return sending;
  }

  goTo(item) {
    if (this.items.includes(item)) this.cursor = this.items.indexOf(item);
  }
}

export const isAnswered = (item) => Boolean(item.saving || item.verdict);

function withBox(item) {
  const box = { start: item.call_start ?? item.start, end: item.call_end ?? item.end, low: item.freq_min, high: item.freq_max };
  return { ...item, id: JSON.stringify([item.recording, item.start, item.end, item.label]), box, saved: box };
}

function rowOf({ recording, start, end, label, score, box, freq_min, freq_max }, verdict) {
  const row = { recording, start, end, label, score, verdict, freq_min, freq_max };
  if (verdict === "no") return row;
  return { ...row, call_start: box.start, call_end: box.end, freq_min: box.low, freq_max: box.high };
}

function drawnRow({ recording }, label, { start, end, low, high }, verdict) {
  return { recording, start, end, label, verdict, freq_min: low, freq_max: high, chosen: "drawn" };
}
