// The form that asks for the API key.

import { $, onSubmit } from "./dom.js";
import { flawOf, keepKey, keptKey } from "./key.js";

function complain(words) {
  $("key-problem").textContent = words;
  $("key").ariaInvalid = `${Boolean(words)}`;
  $("key").select();
}

export function lock() {
  $("unlock").hidden = false;
  $("views").hidden = $("forget").hidden = true;
  if (keptKey()) complain("The server does not accept that key. Check that all of it was copied, without quotes.");
  keepKey("");
  $("key").focus();
}

export function unlock() {
  $("unlock").hidden = true;
  $("views").hidden = false;
  $("forget").hidden = !keptKey();
  $("key").value = "";
}

export function onKey(start) {
  onSubmit($("unlock"), () => {
    const key = $("key").value.trim(), flaw = flawOf(key);
    complain(flaw);
    if (flaw) return;
    keepKey(key);
    start();
  });
}

$("forget").onclick = () => {
  keepKey("");
  location.reload();
};
