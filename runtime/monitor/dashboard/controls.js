import { request } from "./api.js";
import { byId, enable, showText } from "./dom.js";
import { integer } from "./format.js";

/** @typedef {import("./api.js").JobEvent} JobEvent */

/**
 * A save or stop request that the job has accepted.
 * @typedef {object} Command
 * @property {boolean} stops
 * @property {number} step the job's step at the request
 * @property {number} time of the newest event then, by the job's clock
 */

/**
 * The request's state, from the job's events. A stop that cannot save does not stop.
 * @param {Command} command
 * @param {JobEvent[]} events
 */
function outcomeOf({ stops, step, time }, events) {
  const [resumed, saved, failed] = ["resume", "checkpoint", "checkpoint_failed"].map((kind) =>
    events.findLast((event) => event.event === kind && event.time > time)
  );
  if (resumed) return "";
  if (failed && failed.time > (saved?.time ?? 0)) return "Not saved, and training goes on";
  if (saved && saved.step >= step && (failed || !stops)) return `Saved step ${integer(saved.step)}`;
  return stops ? "Saving, and then stopping…" : "Saving…";
}

/** The Save and Stop buttons. */
export class Controls {
  #dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
  #now = { step: 0, time: 0 };
  /** @type {Command | undefined} */
  #command;
  #error = "";
  #refresh;

  /** @param {() => void} refresh */
  constructor(refresh) {
    this.#refresh = refresh;
    byId("save").addEventListener("click", () => this.#send(false));
    byId("stop").addEventListener("click", () => this.#dialog.showModal());
    byId("confirmed").addEventListener("click", () => this.#send(true));
  }

  /** @param {import("./api.js").Snapshot} reply */
  show({ status, events, readOnly }) {
    this.#now = { step: status.step, time: events.at(-1)?.time ?? 0 };
    const isLive = ["starting", "training"].includes(status.state);
    const outcome = this.#command && isLive ? outcomeOf(this.#command, events) : "";
    showText(byId("confirm-title"), `Stop ${status.name}?`);
    byId("controls").hidden = false;
    byId("unlock").hidden = !readOnly;
    this.#setButtons(
      isLive && !readOnly,
      readOnly ? "This token may only read" : this.#error || outcome,
    );
  }

  /** Disables the buttons of an unreachable job. */
  disable() {
    this.#error = "";
    this.#setButtons(false, "");
  }

  /**
   * @param {boolean} enabled
   * @param {string} note
   */
  #setButtons(enabled, note) {
    for (const id of ["save", "stop"]) enable(id, enabled);
    if (!enabled) this.#dialog.close();
    showText(byId("control-note"), note);
  }

  /** @param {boolean} stops */
  async #send(stops) {
    const command = { stops, ...this.#now };
    try {
      await request("POST", stops ? "stop" : "checkpoint");
      this.#command = command;
      this.#error = "";
    } catch (error) {
      this.#error = `Not asked: ${/** @type {Error} */ (error).message}`;
    }
    this.#refresh();
  }
}
