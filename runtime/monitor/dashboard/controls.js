import { request } from "./api.js";
import { byId, enable, showText } from "./dom.js";
import { whole } from "./format.js";

/** @typedef {import("./api.js").JobEvent} JobEvent */

/**
 * A save or stop request that the job has accepted.
 * @typedef {object} Order
 * @property {boolean} stops
 * @property {number} step the job's step at the request
 * @property {number} time of the newest event then, by the job's clock
 */

/**
 * The request's state, from the job's events. A stop that cannot save does not stop.
 * @param {Order} order
 * @param {JobEvent[]} events
 */
function outcomeOf({ stops, step, time }, events) {
  const [resumed, saved, failed] = ["resume", "checkpoint", "checkpoint_failed"].map((kind) =>
    events.findLast((event) => event.event === kind && event.time > time)
  );
  if (resumed) return "";
  if (failed && failed.time > (saved?.time ?? 0)) return "Not saved, and training goes on";
  if (saved && saved.step >= step && (failed || !stops)) return `Saved step ${whole(saved.step)}`;
  return stops ? "Saving, and then stopping…" : "Saving…";
}

/** The Save and Stop buttons. */
export class Controls {
  #dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
  #now = { step: 0, time: 0 };
  /** @type {Order | undefined} */
  #order;
  #error = "";
  #refresh;

  /** @param {() => void} refresh */
  constructor(refresh) {
    this.#refresh = refresh;
    byId("save").addEventListener("click", () => this.#ask(false));
    byId("stop").addEventListener("click", () => this.#dialog.showModal());
    byId("confirmed").addEventListener("click", () => this.#ask(true));
  }

  /** @param {import("./api.js").Snapshot} answer */
  show({ status, events, readOnly }) {
    this.#now = { step: status.step, time: events.at(-1)?.time ?? 0 };
    const isLive = ["starting", "training"].includes(status.state);
    const outcome = this.#order && isLive ? outcomeOf(this.#order, events) : "";
    showText(byId("confirm-title"), `Stop ${status.name}?`);
    byId("controls").hidden = false;
    byId("unlock").hidden = !readOnly;
    this.#offer(
      isLive && !readOnly,
      readOnly ? "This token may only read" : this.#error || outcome,
    );
  }

  /** Disables the buttons of an unreachable job. */
  withdraw() {
    this.#error = "";
    this.#offer(false, "");
  }

  /**
   * @param {boolean} enabled
   * @param {string} note
   */
  #offer(enabled, note) {
    for (const id of ["save", "stop"]) enable(id, enabled);
    if (!enabled) this.#dialog.close();
    showText(byId("control-note"), note);
  }

  /** @param {boolean} stops */
  async #ask(stops) {
    const order = { stops, ...this.#now };
    try {
      await request("POST", stops ? "stop" : "checkpoint");
      this.#order = order;
      this.#error = "";
    } catch (error) {
      this.#error = `Not asked: ${/** @type {Error} */ (error).message}`;
    }
    this.#refresh();
  }
}
