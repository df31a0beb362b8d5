// The choice of the kind of list, the placement and the model.

import { $, fill } from "../dom.js";
import { lineup } from "../lineup.js";
import { change, fixedKindOf, kindOf } from "./state.js";

// The address may name one that is not served. It is offered too, so that the page says what was asked for.
function offer(select, none, names, chosen) {
  const options = [...new Set([...names, chosen])].filter(Boolean).map((name) => new Option(name, name));
  fill(select, new Option(none, ""), ...options);
  select.value = chosen;
}

export function drawControls(shown) {
  const kind = kindOf(shown), models = lineup.models.map(({ name }) => name);
  const placements = lineup.placements.filter((one) => one.kind !== "audience").map(({ name }) => name);
  offer($("placement"), "None", placements, shown.placement);
  offer($("model"), "As the server chooses", models, shown.model);
  $("placement-choice").hidden = !placements.length && !shown.placement;
  $("model-choice").hidden = models.length < 2 && !shown.model;
  $("kinds").hidden = Boolean(fixedKindOf(shown));
  for (const radio of $("kinds").querySelectorAll("input")) radio.checked = radio.value === kind;
  $("basket").hidden = kind !== "cart";
  $("counts").hidden = kind === "cart";
}

$("kinds").onchange = ({ target }) => change({ list: target.value });
$("placement").onchange = ({ target }) => change({ placement: target.value });
$("model").onchange = ({ target }) => change({ model: target.value });
