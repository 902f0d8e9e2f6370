/** @typedef {number | null | undefined} Maybe */

const NOTHING = "–";

/** @param {Maybe} value */
export function integer(value) {
  return value == null ? NOTHING : Math.round(value).toLocaleString("en");
}

/**
 * @param {Maybe} value
 * @param {number} digits
 */
export function precise(value, digits = 4) {
  if (value == null) return NOTHING;
  return Math.abs(value) >= 1e4 && value < 1e9 ? integer(value) : value.toPrecision(digits);
}

/**
 * As 12.3K.
 * @param {Maybe} value
 * @param {number} digits
 */
export function compact(value, digits = 3) {
  if (value == null) return NOTHING;
  if (value !== 0 && (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e15)) {
    return value.toExponential(1);
  }
  return value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: digits });
}

/** @param {Maybe} seconds */
export function duration(seconds) {
  if (seconds == null) return NOTHING;
  const s = Math.round(seconds);
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${s % 60}s`;
  if (s < 86400) return `${Math.floor(s / 3600)}h ${Math.floor(s / 60) % 60}m`;
  return `${Math.floor(s / 86400)}d ${Math.floor(s / 3600) % 24}h`;
}

/** @param {number} unixSeconds */
export function clockTime(unixSeconds) {
  const date = new Date(unixSeconds * 1000);
  const day = date.toLocaleDateString([], { month: "short", day: "numeric" });
  const time = date.toLocaleTimeString([], { hour: "numeric", minute: "2-digit" });
  return date.toDateString() === new Date().toDateString() ? time : `${day}, ${time}`;
}

/**
 * As +12%, or as 3.1× from twice on.
 * @param {Maybe} ratio
 */
export function slowness(ratio) {
  if (ratio == null) return NOTHING;
  return ratio >= 2 ? `${ratio.toFixed(1)}×` : `+${Math.round((ratio - 1) * 100)}%`;
}
