// The search for items.

import { ask, query } from "../api.js";
import { $ } from "../dom.js";
import { task } from "../tasks.js";
import { choice, remember, show } from "./items.js";

function draw(items, empty) {
  remember(items);
  $("catalogue").dataset.empty = empty;
  show($("catalogue"), items.map((item) => choice(item.item_id)));
  $("catalogue").scrollTop = 0;
}

export const search = task(
  "the catalogue",
  async () => {
    const { items } = await ask(`items?${query({ q: $("search").value })}`);
    return () => draw(items, "No item has all of these words.");
  },
  { region: $("catalogue"), failed: () => draw([], "The catalogue could not be loaded.") },
);

// One search at a time, and then one for all that was typed meanwhile: a large catalogue is slower than a typist.
let searching = Promise.resolve(), waiting = false;
$("search").oninput = () => {
  if (waiting) return;
  waiting = true;
  searching = searching.then(() => {
    waiting = false;
    return search();
  });
};
