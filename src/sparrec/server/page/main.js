// Whatever comes from the server goes into the page as text, never as HTML.

const LENGTH = 12, MOST_CLICKS = 200, LARGEST_CART = 100, MOST_PICTURES = 500;
const $ = (id) => document.getElementById(id);
const state = { key: "", user: "", clicks: [], cart: [], placement: "next", ranks: null, lineup: null };
const SEEN = { new: "hide", again: "only" };
const pictures = new Map();
let pictureQueue = Promise.resolve();

// An id past 2^53 would lose digits as a number.
const exactIds = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && context ? context.source : value;

async function call(path, body) {
  const headers = { "Content-Type": "application/json", ...(state.key && { Authorization: `Bearer ${state.key}` }) };
  const response = await fetch(`v1/${path}`, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
  if (!response.ok) throw Object.assign(new Error((await response.json()).detail), { status: response.status });
  return response;
}

const ask = async (path, body) => JSON.parse(await (await call(path, body)).text(), exactIds);

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter(Boolean));
  return made;
}

// Only the latest run may draw, so that a slow answer never replaces a newer one.
function latest(work) {
  let turns = 0;
  return async () => {
    const turn = ++turns;
    try {
      const draw = await work();
      if (turn !== turns) return;
      $("problem").hidden = true;
      draw();
    } catch (error) {
      const locked = error.status === 401;
      if (locked) $("unlock").hidden = false;
      $("problem").hidden = locked && !state.key;
      $("problem").textContent = locked ? "That key is not right." : error.message;
    }
  };
}

// One at a time, so that pictures never crowd out a shop's own requests.
function pictureOf(id) {
  if (!pictures.has(id)) {
    if (pictures.size >= MOST_PICTURES) {
      const [oldest, url] = pictures.entries().next().value;
      url.then(URL.revokeObjectURL);
      pictures.delete(oldest);
    }
    pictureQueue = pictureQueue
      .then(() => call(`picture?${new URLSearchParams({ item_id: id })}`))
      .then(async (response) => (response.status === 200 ? URL.createObjectURL(await response.blob()) : ""))
      .catch(() => "");
    pictures.set(id, pictureQueue);
  }
  return pictures.get(id);
}

const nameOf = (item) => item.title ?? `Item ${item.item_id}`;
const labelsOf = (item) => Object.values(item.labels).flat();

function tile(item) {
  const initials = (nameOf(item).match(/[\p{L}\p{N}]+/gu) ?? []).slice(0, 2).map((word) => [...word][0]);
  const made = element("span", "tile", initials.join("").toUpperCase());
  const hue = [...(labelsOf(item)[0] ?? nameOf(item))].reduce((sum, c) => (sum * 31 + c.codePointAt(0)) % 360, 0);
  made.style.setProperty("--hue", hue);
  made.ariaHidden = "true";
  if (state.lineup.pictures) {
    pictureOf(item.item_id).then((src) => src && made.append(Object.assign(new Image(), { src, alt: "" })));
  }
  return made;
}

function entry(item, { note = labelsOf(item).slice(0, 3).join(" · "), reason, clickable = true } = {}) {
  const words = [element("span", "title", nameOf(item)), element("small", "", note)];
  if (reason) words.push(element("small", "reason", reason));
  const body = element(clickable ? "button" : "div", "item", tile(item), element("span", "words", ...words));
  if (clickable) {
    body.onclick = () => {
      if (state.placement === "cart") state.cart = [...new Set([...state.cart, item.item_id])].slice(-LARGEST_CART);
      else state.clicks = [...state.clicks, { item_id: item.item_id, event: $("event").value }].slice(-MOST_CLICKS);
      refresh();
    };
  }
  return element("li", "", body);
}

function cartEntry(item) {
  const remove = Object.assign(element("button", "plain", "×"), { ariaLabel: `Remove ${nameOf(item)}` });
  remove.onclick = () => {
    state.cart = state.cart.filter((id) => id !== item.item_id);
    refresh();
  };
  return element("li", "", element("span", "title", nameOf(item)), remove);
}

function rhythmOf({ last_bought: last, interval_days: days, due }) {
  const day = (time) => new Date(time).toLocaleDateString("en", { dateStyle: "medium", timeZone: "UTC" });
  if (!last) return undefined;
  return `Bought ${day(last)}${due ? `, about every ${Math.round(days)} days. Due ${day(due)}` : ""}.`;
}

function movement(id, rank) {
  const before = state.ranks?.get(id);
  if (!state.ranks || before === rank) return "";
  if (before === undefined) return element("span", "move", "new");
  return element("span", before > rank ? "move" : "move down", `${before > rank ? "▲" : "▼"} ${Math.abs(before - rank)}`);
}

async function describe(ids) {
  const { items } = await ask(`items?${new URLSearchParams([...new Set(ids)].map((id) => ["item_id", id]))}`);
  const found = new Map(items.map((item) => [item.item_id, item]));
  return (id) => found.get(id) ?? { item_id: id, labels: {} };
}

async function reasonsFor(list, visitor) {
  if (list.fallback || visitor.seen === "only") return null; // there, the dates are the reasons
  const { items, basis } = await ask("explain", { ...visitor, steps: 0 }).catch(() => ({}));
  return items && { basis, of: new Map(items.map((item) => [item.item_id, item.reason])) };
}

const refresh = latest(async () => {
  const { user, clicks, placement } = state;
  const cart = placement === "cart" ? state.cart : [];
  const visitor = { user_id: user || null, history: clicks, cart, seen: SEEN[placement], k: LENGTH };
  const [list, known] = await Promise.all([
    ask("recommend", { ...visitor, record: false }),
    user ? ask(`users/${encodeURIComponent(user)}`) : { events: [] },
  ]);
  const steps = [...known.events, ...clicks].reverse().slice(0, 24);
  const [item, reasons] = await Promise.all([
    describe([...[...list.items, ...steps].map((one) => one.item_id), ...cart]),
    reasonsFor(list, visitor),
  ]);
  return () => {
    const past = steps.map((step) => item(step.item_id));
    $("history").replaceChildren(...past.map((one, at) => entry(one, { note: steps[at].event, clickable: false })));
    $("cart").replaceChildren(...cart.map((id) => cartEntry(item(id))));
    $("list").dataset.empty = placement === "again" ? "Nothing was bought yet." : "No item is left to recommend.";
    $("list").replaceChildren(
      ...list.items.map(({ item_id: id, ...rhythm }, at) => {
        const card = entry(item(id), { note: rhythmOf(rhythm), reason: reasons?.of.get(id) });
        card.append(element("span", "rank", `${at + 1}`), movement(id, at));
        return card;
      }),
    );
    state.ranks = new Map(list.items.map((one, at) => [one.item_id, at]));
    const who = `${user || "a new visitor"}${cart.length ? " and this cart" : ""}`;
    const why = reasons?.basis === "evidence" ? ", with evidence from the events, which need not be its cause" : ", with its own reasons";
    $("basis").textContent =
      (list.fallback && list.items.length ? `Nothing is known of ${who}, so these are popular items.` : `For ${who}, by ${list.model}${reasons ? why : ""}.`) +
      (list.degraded ? " The store is away, so the newest events are missing." : "");
  };
});

const search = latest(async () => {
  const { items } = await ask(`items?${new URLSearchParams({ q: $("search").value })}`);
  return () => $("catalogue").replaceChildren(...items.map((item) => entry(item)));
});

const suggest = latest(async () => {
  const { users } = await ask(`users?${new URLSearchParams({ q: $("user").value, limit: 10 })}`);
  return () => $("users").replaceChildren(...users.map((user) => new Option(user)));
});

const pickSomeone = latest(async () => {
  const { users } = await ask("users?limit=1000");
  return () => become(`${users[Math.floor(Math.random() * users.length)] ?? ""}`);
});

function become(user) {
  Object.assign(state, { user, clicks: [], ranks: null });
  $("user").value = user;
  refresh();
}

const start = latest(async () => {
  state.lineup = await ask("models");
  return () => {
    const { models } = state.lineup;
    const share = (model) => (models.length > 1 ? `, ${Math.round(100 * model.share)}% of users` : "");
    $("models").textContent = models
      .map((model) => `${model.name} (${model.method}, ${model.items.toLocaleString("en")} items${share(model)})`)
      .join(" · ");
    $("unlock").hidden = true;
    document.querySelector("main").hidden = false;
    refresh();
    search();
  };
});

function onSubmit(form, act) {
  $(form).onsubmit = (event) => {
    event.preventDefault();
    act();
  };
}

onSubmit("who", () => become($("user").value.trim()));
onSubmit("unlock", () => {
  state.key = $("key").value.trim();
  start();
});
$("placements").onchange = ({ target }) => {
  Object.assign(state, { placement: target.value, ranks: null });
  $("basket").hidden = target.value !== "cart";
  $("counts").hidden = target.value === "cart";
  refresh();
};
$("reset").onclick = () => become("");
$("someone").onclick = pickSomeone;
$("search").oninput = search;
$("user").oninput = $("user").onfocus = suggest;
start();
