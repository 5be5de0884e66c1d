// Formats numbers and times, with no more digits than their uncertainty warrants.

const magnitude = (value) => Math.floor(Math.log10(Math.abs(value)));
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** Format a value known to within about `spread`. Without a spread, show six digits at most. */
export function number(value, spread) {
  if (value == null) return "–";
  const size = Math.abs(value);
  const last = spread > 0 ? magnitude(spread / 2) : magnitude(size || 1) - 5;
  const significant = clamp(magnitude(size) - last + 1, 1, 15);
  if (size >= 1e15 || (size > 0 && size < 1e-5 && last < -5)) {
    const [digits, power] = value.toExponential(significant - 1).split("e");
    return minus(`${Number(digits)}e${Number(power)}`);
  }
  if (size >= 1e6 && last >= 4) return minus(compact(value, significant));
  const decimals = size ? clamp(-last, 0, 15) : 0;
  return minus(
    value.toLocaleString("en", {
      minimumFractionDigits: spread > 0 ? decimals : 0,
      maximumFractionDigits: decimals,
      signDisplay: "negative",
    }),
  );
}

const compact = (value, maximumSignificantDigits) =>
  value.toLocaleString("en", { notation: "compact", maximumSignificantDigits });
const minus = (text) => text.replaceAll("-", "−");

export const spreadOf = (row) => (row.upper - row.lower) / 2;
export const estimate = (row) => number(row.truth, spreadOf(row));
export const interval = (row) =>
  spreadOf(row)
    ? `${number(row.lower, spreadOf(row))} to ${number(row.upper, spreadOf(row))}`
    : "no interval";

export const count = (n) => (n < 1e7 ? n.toLocaleString("en") : compact(n, 3));

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export const percent = (share) => (share == null ? "–" : `${Math.round(100 * share)}%`);

export function duration(seconds) {
  const units = [
    ["days", 86400],
    ["h", 3600],
    ["min", 60],
  ];
  const [unit, length] = units.find(([, length]) => seconds >= 2 * length) ?? ["s", 1];
  return `${count(Math.floor(Math.max(seconds, 0) / length))} ${unit}`;
}

export const ago = (seconds) => (seconds < 2 ? "just now" : `${duration(seconds)} ago`);

const date = (time, year) =>
  new Date(time).toLocaleDateString("en-GB", { day: "numeric", month: "short", year });
export const shortDay = (time) => date(time);
export const day = (time) => date(time, "numeric");

export const clock = (time, withSeconds) =>
  new Date(time).toLocaleTimeString("en-GB", { timeStyle: withSeconds ? "medium" : "short" });

/** A local time, with its date unless that is today's. */
export const moment = (time, withSeconds) =>
  `${day(time) === day(Date.now()) ? "" : `${day(time)}, `}${clock(time, withSeconds)}`;

export function period({ window_start: start, window_end: end }) {
  const length = Date.parse(end) - Date.parse(start);
  if (length > 86_400_000 - 7_200_000) return `${day(start)}–${day(end)}`; // a day may be short
  return `${moment(start, length % 60_000)}–${clock(end, length % 60_000)}`;
}

/** As a field for a local date and time holds it. */
export function toLocalInput(text) {
  const time = new Date(text);
  if (Number.isNaN(+time)) return "";
  return new Date(time - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}
