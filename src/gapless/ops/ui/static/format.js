// Counts and times, for people. The values inside events arrive as text and never come here.

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const whole = (number) => WHOLE.format(number);
export const short = (number) => SHORT.format(number);
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const rate = (number) => `${number && number < 10 ? number.toFixed(1) : whole(number)}/s`;
export const sum = (numbers) => numbers.reduce((total, number) => total + (number ?? 0), 0);

export function duration(seconds) {
  if (seconds < 9.95) return `${Number(seconds.toFixed(1))} s`;
  if (seconds < 119.5) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.round(seconds / 3600)} h`;
  return `${whole(seconds / 86400)} days`;
}

export function ago(seconds) {
  return seconds < 10 ? "just now" : `${duration(seconds)} ago`;
}

/** In the browser's time zone. */
export function clock(at, withSeconds = true) {
  return new Date(at * 1000).toTimeString().slice(0, withSeconds ? 8 : 5);
}
