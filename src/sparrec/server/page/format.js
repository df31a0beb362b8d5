// Numbers and times in words. Times are in UTC, as the server's days are.

export const NONE = "–";
const number = (options) => {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value === null || value === undefined ? NONE : format(value));
};
const time = (options) => (value) => new Date(value).toLocaleString("en-GB", { ...options, timeZone: "UTC" });

export const count = number({ maximumFractionDigits: 0 });
export const money = number({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const short = number({ notation: "compact", maximumSignificantDigits: 3 });
export const rounded = number({ maximumSignificantDigits: 3 });
export const signed = number({ maximumSignificantDigits: 3, signDisplay: "exceptZero" });
const percentage = number({ style: "percent", maximumFractionDigits: 1 });
export const percent = (share) => (share > 0 && share < 0.0005 ? "<0.1%" : percentage(share));

export const day = time({ day: "numeric", month: "short", year: "numeric" });
export const shortDay = time({ day: "numeric", month: "short" });
export const weekday = time({ weekday: "short", day: "numeric", month: "short", year: "numeric" });
export const clock = (value) => `${time({ timeStyle: "medium" })(value)} UTC`;
export const moment = (value) => `${day(value)}, ${time({ timeStyle: "short" })(value)} UTC`;

export const several = (amount, noun) => `${count(amount)} ${noun}${Math.round(amount) === 1 ? "" : "s"}`;
export const series = (words) => new Intl.ListFormat("en-GB").format(words);
export const sentence = (words) => (/[.?!]$/.test(words) ? words : `${words}.`);

export function age(days) {
  if (days * 24 < 1) return "under an hour";
  return days < 2 ? several(Math.floor(days * 24), "hour") : several(Math.floor(days), "day");
}

export const milliseconds = (value) => (value >= 1000 ? `${rounded(value / 1000)} s` : `${rounded(value)} ms`);

export function size(bytes) {
  const step = Math.min(4, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${rounded(bytes / 1000 ** step)} ${["bytes", "kB", "MB", "GB", "TB"][step]}`;
}
