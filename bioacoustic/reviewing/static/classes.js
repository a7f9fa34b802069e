// The list from which a sound is given another class.

import { get } from "./api.js";
import { $, element } from "./dom.js";

const LISTED = 9;
let [names, numbered, chosen] = [[], [], null];

// `digits` are the classes that the keys 1 to 9 stand for.
export async function chooseClass(digits, then) {
  [numbered, chosen] = [digits.slice(0, 9), then];
  $("other-class").value = "";
  $("class-list").replaceChildren();
  $("classes").showModal();
  names = await get("classes").catch(() => names);
  list();
}

function choose(label) {
  $("classes").close();
  chosen(label);
}

function list() {
  const typed = $("other-class").value.trim();
  const lower = (pair) => pair.map((name) => name.toLowerCase());
  const exact = names.filter((pair) => lower(pair).includes(typed.toLowerCase()));
  const partly = names.filter((pair) => !exact.includes(pair) && lower(pair).join(" ").includes(typed.toLowerCase()));
  const added = typed && !exact.length ? [[typed, `New class: ${typed}`]] : [];
  const buttons = [...[...exact, ...partly].slice(0, LISTED), ...added].map(([label, name]) => {
    const digit = numbered.indexOf(label) + 1;
    const button = element("button", "", ...(digit ? [element("kbd", "", digit), " "] : []), name);
    button.onclick = () => choose(label);
    return button;
  });
  $("class-list").replaceChildren(...buttons);
}

$("other-class").oninput = list;
$("other-class").onkeydown = (event) => {
  const typed = $("other-class").value.trim();
  const byDigit = !typed && /^[1-9]$/.test(event.key) && numbered[event.key - 1];
  if (!byDigit && !(event.key === "Enter" && typed)) return;
  event.preventDefault();
  event.stopPropagation(); // The page would take the digit too.
  if (byDigit) choose(byDigit);
  else $("class-list").firstChild.click();
};
