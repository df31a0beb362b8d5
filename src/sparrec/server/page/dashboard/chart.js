// One measure by day, as stacked bars. Its parts are placed in percentages, so it fits any width with no script.

import { element, fill, shape } from "../dom.js";
import { short, shortDay, weekday } from "../format.js";

const MOST_SEPARATE_BARS = 100, FEWEST_PLACES = 7;
const sum = (values) => values.reduce((total, value) => total + value, 0);

// Round values from 0 to at least `most`, none of them a fraction if the measure counts things.
function ticksTo(most, whole) {
  if (!most) return [0];
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = Math.max(whole ? 1 : 0, power * [1, 2, 5, 10].find((times) => 4 * times * power >= most));
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, at) => at * step);
}

function grid(ticks, top) {
  return ticks.flatMap((tick) => {
    const y = `${100 - (100 * tick) / top}%`;
    return [
      shape("line", { class: tick ? "grid" : "axis", x1: 0, x2: "100%", y1: y, y2: y }),
      shape("text", { x: -7, y, dy: ".35em", "text-anchor": "end" }, short(tick)),
    ];
  });
}

function dates(days) {
  const last = days.length - 1, write = last < 366 ? shortDay : (day) => day.slice(0, 7);
  const marked = last < 4 ? days.keys() : [0, 1, 2, 3].map((third) => Math.round((third * last) / 3));
  return [...marked].map((at) => {
    const place = { x: `${(100 * (at + 0.5)) / days.length}%`, y: "100%", dy: "1.5em" };
    return shape("text", { ...place, "text-anchor": at === last && last >= FEWEST_PLACES ? "end" : "middle" }, write(days[at]));
  });
}

// A path for each series, in a space of one unit a day by 100.
function bars(stacks, top, length) {
  const width = length > MOST_SEPARATE_BARS ? 1 : 0.76 * Math.min(1, length / FEWEST_PLACES), floors = Array(length).fill(100);
  const paths = stacks.map(({ colour, values }) => {
    const boxes = values.map((value, at) => {
      const height = (100 * value) / top, y = (floors[at] -= height);
      return value ? `M${at + (1 - width) / 2} ${y.toFixed(3)}h${width}v${height.toFixed(3)}h${-width}z` : "";
    });
    return shape("path", { class: colour, d: boxes.join("") });
  });
  return shape("svg", { class: "bars", viewBox: `0 0 ${length} 100`, preserveAspectRatio: "none" }, ...paths);
}

// The chart is a slider over the days: a pointer or the arrow keys pick one, and its figures are shown and spoken.
export function dailyChart({ name, format, whole }) {
  const picture = shape("svg", { "aria-hidden": "true" });
  const cursor = element("div", "cursor"), tip = element("div", "tip");
  const plot = Object.assign(element("div", "plot", cursor, picture, tip), { tabIndex: 0, role: "slider", ariaLabel: `${name} by day` });
  let days = [], stacks = [], picked = Infinity;

  function pick(at) {
    picked = Math.max(0, Math.min(days.length - 1, at));
    const date = weekday(days[picked]), total = format(sum(stacks.map(({ values }) => values[picked])));
    const parts = stacks.length > 1 ? stacks.map(({ values, ...series }) => ({ ...series, value: format(values[picked]) })) : [];
    const line = (label, value, swatch) => element("div", "", swatch, element("span", "", label), element("b", "", value));
    fill(tip, line(date, total), ...parts.toReversed().map((part) => line(part.name, part.value, element("i", part.colour))));
    tip.classList.toggle("left", picked >= days.length / 2);
    plot.style.setProperty("--day", picked / days.length);
    plot.style.setProperty("--width", 1 / days.length);
    const spoken = [`${date}: ${total}`, ...parts.map((part) => `${part.name}: ${part.value}`)].join("; ");
    Object.assign(plot, { ariaValueMin: 0, ariaValueMax: days.length - 1, ariaValueNow: picked, ariaValueText: spoken });
  }

  plot.onpointermove = plot.onpointerdown = ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    pick(Math.floor((days.length * (clientX - left)) / width));
  };
  plot.onkeydown = (event) => {
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowDown: -1, ArrowUp: 1, PageDown: -7, PageUp: 7, Home: -Infinity, End: Infinity };
    if (!(event.key in steps) || event.altKey || event.metaKey) return;
    event.preventDefault();
    pick(picked + steps[event.key]);
  };

  // `newStacks` are { name, colour, values }, with a value for each of the days.
  function draw(newDays, newStacks) {
    const at = newDays.length === days.length ? picked : Infinity;
    [days, stacks] = [newDays, newStacks];
    const most = Math.max(...days.map((_, day) => sum(stacks.map(({ values }) => values[day]))));
    const ticks = ticksTo(most, whole), top = ticks.at(-1) || 1;
    const empty = !most && shape("text", { x: "50%", y: "50%", "text-anchor": "middle" }, "None in this period");
    fill(picture, ...grid(ticks, top), bars(stacks, top, days.length), ...dates(days), empty);
    pick(at);
  }

  return { plot, draw };
}
