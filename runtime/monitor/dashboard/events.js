import { element } from "./dom.js";
import { clockTime, integer, precise, slowness } from "./format.js";
import { placeOf } from "./ranks.js";

/** @typedef {import("./api.js").JobEvent} JobEvent */

const MAX_ALERTS = 3;

/** @type {Record<string, [title: string, tone: string]>} */
const EVENT_STYLES = {
  reference: ["Reference", ""],
  eval: ["Validation", ""],
  detector: ["Detector", ""],
  straggler: ["Straggler", "bad"],
  slowdown: ["Slow job", "warn"],
  recovered: ["Recovered", "good"],
  skipped: ["Skipped", "warn"],
  spike: ["Loss spike", "warn"],
  divergence: ["Divergence", "bad"],
  crash: ["Crash", "bad"],
  hang: ["Hang", "bad"],
  hash_mismatch: ["Copies differ", "bad"],
  checkpoint: ["Saved", ""],
  checkpoint_failed: ["Not saved", "bad"],
  checkpoint_damaged: ["Damaged checkpoint", "warn"],
  resume: ["Resumed", ""],
  end: ["End", ""],
};

/** @param {JobEvent} event */
export function isAlarm(event) {
  return ["bad", "warn"].includes(EVENT_STYLES[event.event]?.[1]);
}

/** @param {JobEvent & {"rewards/accuracies"?: number | null}} event */
function scoreText(event) {
  return event.pairs == null
    ? `perplexity ${precise(event.perplexity)}`
    : `accuracy ${precise(event["rewards/accuracies"], 3)}`;
}

/** @param {JobEvent} event */
export function eventItem(event) {
  const [title, tone] = EVENT_STYLES[event.event] ?? [event.event, ""];
  const text = event.event === "eval"
    ? `loss ${precise(event.loss)}, ${scoreText(event)}` + (event.set ? ` on ${event.set}` : "")
    : event.message ?? event.reason ?? "";
  return element(
    "li",
    {},
    element("span", { class: "note", title: clockTime(event.time) }, `step ${integer(event.step)}`),
    element("span", {}, element("b", { class: tone }, title), text),
  );
}

/**
 * What is wrong now, worst first.
 * @param {import("./api.js").Status} status
 * @param {import("./api.js").Stragglers} stragglers
 */
export function alertItems(status, { ranks, job }) {
  const item = (/** @type {string} */ title, /** @type {string} */ text) =>
    element("li", {}, element("b", {}, title), text);
  const named = ranks.filter((rank) => rank.cause).sort((a, b) =>
    (b.slowdown ?? 0) - (a.slowdown ?? 0)
  );
  const items = named.slice(0, MAX_ALERTS).map((rank) =>
    item(
      `Rank ${rank.rank} is ${rank.cause === "experts" ? "overloaded" : "slow"} (${
        slowness(rank.slowdown)
      })`,
      `on ${placeOf(rank)}, from ${rank.cause}: ${rank.evidence}.`,
    )
  );
  if (named.length > MAX_ALERTS) {
    const hosts = new Set(named.map((rank) => rank.host)).size;
    items.push(
      item(
        `${integer(named.length)} stragglers in all`,
        `on ${hosts === 1 ? "one host" : `${hosts} hosts`}.`,
      ),
    );
  }
  if (job) {
    items.push(
      item(
        `The whole job is slow (${slowness(job.slowdown)})`,
        `from ${job.cause}: ${job.evidence}.`,
      ),
    );
  }
  if (status.loss === null || status.grad_norm === null) {
    items.unshift(item("The loss or the gradient is not finite", "so steps are being skipped."));
  }
  return items;
}
