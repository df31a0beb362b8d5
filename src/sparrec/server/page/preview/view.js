// The preview: keeps the visitor and the list in step with the address.

import { $ } from "../dom.js";
import { task } from "../tasks.js";
import { answerFor } from "./answer.js";
import { search } from "./catalogue.js";
import { drawControls } from "./controls.js";
import { clearList, drawList } from "./list.js";
import { kindOf, state } from "./state.js";
import { drawVisitor, pickSomeone } from "./visitor.js";

let last = null; // the state that was last shown
let events = []; // its user's
let drawn = ""; // as JSON, the answer on the page

function clear(words) {
  drawn = "";
  clearList(words);
}

const load = task(
  "the list",
  async () => {
    const shown = state(), answer = await answerFor(shown);
    return () => {
      drawControls(shown);
      if (drawn !== (drawn = JSON.stringify([shown, answer]))) {
        events = answer.events;
        drawVisitor(shown, events);
        drawList(shown, answer);
      }
      return answer.problem;
    };
  },
  { region: $("results"), failed: () => clear("The list could not be loaded.") },
);

// A list stays while the next one loads, but never under another user's name or as another kind.
export function show() {
  const shown = state();
  if (!last) search();
  if (shown.user !== last?.user) {
    events = [];
    $("user").value = shown.user;
  }
  if (shown.user !== last?.user || kindOf(shown) !== kindOf(last)) clear("");
  [last, drawn] = [shown, ""];
  pickSomeone.cancel();
  drawControls(shown);
  drawVisitor(shown, events);
  load();
}

export const refresh = () => load({ quiet: true });

export function hide() {
  last = null;
  for (const work of [load, search, pickSomeone]) work.cancel();
}

// The first click of a double click changes the page, so the second would land on something that nobody chose.
$("preview").addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("li, .pills")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
