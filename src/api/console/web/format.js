// How numbers and times are written.

const NONE = "–";
const whole = new Intl.NumberFormat("en");
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const count = (number) => (number == null ? NONE : whole.format(number));
export const amount = (number) => (number == null ? NONE : rough.format(number));
export const percent = (share) => (share == null ? NONE : `${Math.round(share * 100)}%`);
export const plural = (number, one, many = `${one}s`) =>
  `${count(number)} ${number === 1 ? one : many}`;

export function bytes(number) {
  if (number == null) return NONE;
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(number, 1)) / 10), units.length - 1);
  return `${amount(number / 1024 ** power)} ${units[power]}`;
}

export function duration(millis) {
  if (millis == null) return NONE;
  if (millis < 1000) return `${amount(millis)} ms`;
  if (millis < 120e3) return `${amount(millis / 1000)} s`;
  return millis < 7200e3 ? `${amount(millis / 60e3)} min` : `${amount(millis / 3600e3)} h`;
}

export function age(timestamp) {
  const seconds = Math.max(0, (Date.now() - Date.parse(timestamp)) / 1000);
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} d`;
}

export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
export const moment = (time) => new Date(time).toLocaleString("sv");
export const words = (name) => name.replaceAll("_", " ");
export const pairs = (labels) => Object.entries(labels).map(([name, value]) => `${name}=${value}`);
export const fromBase64 = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
