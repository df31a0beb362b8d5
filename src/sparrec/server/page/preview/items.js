// What is known of items, and how one looks. Ids are text here, as in the address.

import { ask } from "../api.js";
import { $, element } from "../dom.js";
import { lineup } from "../lineup.js";
import { pictureOf } from "./pictures.js";
import { choose } from "./state.js";

const IDS_AT_ONCE = 25; // a proxy refuses a long address
const described = new Map();

export function remember(items) {
  for (const item of items) described.set(`${item.item_id}`, item);
}

export async function describe(ids) {
  const fields = [...new Set(ids.map(String))].map((id) => ["item_id", id]);
  for (let at = 0; at < fields.length; at += IDS_AT_ONCE) {
    remember((await ask(`items?${new URLSearchParams(fields.slice(at, at + IDS_AT_ONCE))}`)).items);
  }
}

export const nameOf = (id) => described.get(`${id}`)?.title ?? `Item ${id}`;
const labelsOf = (id) => Object.values(described.get(`${id}`)?.labels ?? {}).flat();

function tile(id) {
  const initials = (nameOf(id).match(/[\p{L}\p{N}]+/gu) ?? []).slice(0, 2).map((word) => [...word][0]);
  const made = element("span", "tile", initials.join("").toUpperCase());
  const hue = [...(labelsOf(id)[0] ?? nameOf(id))].reduce((sum, c) => (sum * 31 + c.codePointAt(0)) % 360, 0);
  made.style.setProperty("--hue", hue);
  made.ariaHidden = "true";
  if (lineup.pictures) pictureOf(`${id}`).then((src) => src && made.append(Object.assign(new Image(), { src, alt: "" })));
  return made;
}

export function card(tag, id, { note = labelsOf(id).slice(0, 3).join(" · "), reason } = {}) {
  const words = [element("span", "title", nameOf(id)), element("small", "", note), reason && element("small", "reason", reason)];
  return element(tag, "item", tile(id), element("span", "words", ...words));
}

export function choice(id, details) {
  const button = card("button", id, details);
  button.onclick = () => choose(`${id}`, $("event").value);
  return element("li", "", button);
}

// Puts entries in a list. If it had the focus it keeps it, but on no entry: a second Enter must not choose a second item.
export function show(list, entries) {
  if (list.contains(document.activeElement)) list.focus({ preventScroll: true });
  list.replaceChildren(...entries);
}
