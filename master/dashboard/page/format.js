// Numbers as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const dated = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const count = (n) => whole.format(n);
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const percent = (part, all) => `${all ? Math.floor((100 * part) / all) : 0}%`;
export const money = (amount) =>
  amount.toFixed(amount < 0.1 ? 4 : 2).replace(/(?<=\.\d\d+)0+$/, "");
export const date = (seconds) => dated.format(seconds * 1000);

export function duration(seconds) {
  if (seconds > 0 && seconds < 0.9995) return `${Math.max(1, Math.round(seconds * 1000))} ms`;
  if (seconds < 59.5) return `${+seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const two = (n, per, big, small) =>
    `${count(Math.floor(n / per))} ${big}` + (n % per ? ` ${n % per} ${small}` : "");
  if (seconds < 3599.5) return two(Math.round(seconds), 60, "min", "s");
  if (seconds < 48 * 3600) return two(Math.round(seconds / 60), 60, "h", "min");
  return two(Math.round(seconds / 3600), 24, "d", "h");
}

/** A point in a job's time, with the digits that a scale of this step needs. */
export function clock(seconds, step = 1) {
  const digits = step < 1 ? Math.ceil(-Math.log10(step) - 1e-9) : 0;
  const time = +seconds.toFixed(digits);
  const minutes = Math.floor(time / 60);
  const rest = (time % 60).toFixed(digits).padStart(digits ? digits + 3 : 2, "0");
  if (minutes < 60) return `${minutes}:${rest}`;
  return `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${rest}`;
}

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, size)) / 3));
  return `${+(size / 1000 ** power).toPrecision(3)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}
