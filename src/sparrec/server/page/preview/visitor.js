// The visitor: who they are, what they have done, and their cart.

import { ask, query } from "../api.js";
import { $, element, onSubmit } from "../dom.js";
import { task } from "../tasks.js";
import { card, nameOf, show } from "./items.js";
import { cartOf, change } from "./state.js";

function remover(id, remove) {
  return Object.assign(element("button", "remove", "×"), { ariaLabel: `Remove ${nameOf(id)}`, onclick: remove });
}

// `events` are those that the server has of the user. Only the page's own clicks can be removed.
export function drawVisitor(shown, events) {
  const { clicks } = shown, cart = cartOf(shown);
  const step = ({ item_id: id, event }, ...more) => element("li", "", card("div", id, { note: event }), ...more);
  const own = clicks.map((click, at) => step(click, remover(click.item_id, () => change({ clicks: clicks.toSpliced(at, 1) }))));
  show($("history"), [...events.map((event) => step(event)), ...own].reverse());

  const line = (id, at) => [element("span", "title", nameOf(id)), remover(id, () => change({ cart: cart.toSpliced(at, 1) }))];
  show($("cart"), cart.map((id, at) => element("li", "", ...line(id, at))));
}

function become(user) {
  $("user").value = user;
  change({ user, clicks: [] });
}

export const pickSomeone = task("the users", async () => {
  const { users } = await ask("users?limit=1000");
  return () => become(`${users[Math.floor(Math.random() * users.length)] ?? ""}`);
});

// Suggestions are a convenience, so their failure is no error.
async function suggest() {
  const typed = $("user").value;
  const { users } = await ask(`users?${query({ q: typed, limit: 10 })}`).catch(() => ({ users: [] }));
  if (typed === $("user").value) $("users").replaceChildren(...users.map((user) => new Option(user)));
}

onSubmit($("who"), () => become($("user").value.trim()));
$("reset").onclick = () => become("");
$("someone").onclick = () => pickSomeone();
$("user").oninput = $("user").onfocus = suggest;
