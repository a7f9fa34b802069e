// Text only ever enters the page as text nodes, because labels and file names are the user's.

export const $ = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

export function showText(node, text) {
  node.textContent = text;
  node.hidden = !text;
}

export const whole = (number) => Math.round(number).toLocaleString("en");
export const short = (number) => String(Number(number.toPrecision(4)));
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

// About `count` round values between two limits.
export function ticks(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((times) => times * power >= rough * 0.8);
  const values = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) values.push(Number((n * step).toPrecision(10)));
  return values;
}
