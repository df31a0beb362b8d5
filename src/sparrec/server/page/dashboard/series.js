// The days' figures, whole or split by placement or by model.

const COLOURS = 6;

export const placementName = (name) => name ?? "No placement";

// Each is { name, colour, days }, with figures for every day of the period. Past the last colour, the rest are one.
export function seriesOf(stats, by) {
  if (!by) return [{ name: "All lists", colour: "colour-0", days: stats.days }];
  const names = stats[`${by}s`].filter((row) => row.lists || row.clicks || row.purchases).map((row) => row[by]);
  const own = names.length > COLOURS + 1 ? names.slice(0, COLOURS) : names;
  const blank = () => stats.days.map(() => ({ lists: 0, clicks: 0, purchases: 0, revenue: 0 }));
  const series = own.map((name, at) => ({ name: placementName(name), colour: `colour-${at}`, days: blank() }));
  if (own !== names) series.push({ name: `${names.length - COLOURS} others`, colour: `colour-${COLOURS}`, days: blank() });

  const places = new Map(stats.days.map(({ day }, at) => [day, at]));
  for (const row of stats.rows) {
    const sums = series.at(own.indexOf(row[by])).days[places.get(row.day)];
    for (const measure in sums) sums[measure] += row[measure];
  }
  return series;
}
