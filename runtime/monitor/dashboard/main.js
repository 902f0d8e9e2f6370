import { HttpError, request, snapshot, storeToken } from "./api.js";
import { Chart } from "./chart.js";
import { Controls } from "./controls.js";
import { byId, element, enable, showChildren, showText } from "./dom.js";
import { alertItems, eventItem, isAlarm } from "./events.js";
import { ExpertMap } from "./experts.js";
import { clockTime, compact, duration, integer, precise } from "./format.js";
import { MetricCharts } from "./metrics.js";
import { RankGrid } from "./ranks.js";

/** @typedef {import("./api.js").Status} Status */
/** @typedef {import("./api.js").Stragglers} Stragglers */
/** @typedef {"good" | "warn" | "bad" | ""} Tone */

const POLL_MS = 1000;
const HIDDEN_POLL_MS = 10_000; // only the tab's title and icon can be seen
const ICON_COLOURS = { good: "#0b8a7a", warn: "#d98a00", bad: "#d92638", "": "#8f99b0" };

/** @param {Status} status */
function summaryOf({ family, parameters, layout, device, precision }) {
  const islands = layout.islands > 1 ? `islands ${layout.islands} × ` : "";
  const context = layout.context > 1 ? ` × context ${layout.context}` : "";
  const experts = layout.expert > 1 ? `, experts over ${layout.expert} ranks` : "";
  const grid =
    `tensor ${layout.tensor}${context} × pipeline ${layout.pipeline} × data ${layout.data}${experts}`;
  const ranks = layout.world === 1
    ? "1 rank"
    : `${integer(layout.world)} ranks = ${islands}${grid}`;
  return `${family}, ${compact(parameters)} parameters · ${ranks} · ${device}, ${precision}`;
}

/**
 * A job that no longer answers may have saved as it ended.
 * @param {Status} status
 * @param {boolean} isStale
 */
function unsavedTile({ unsaved_steps: unsaved, checkpoint_step: saved }, isStale) {
  const note = saved == null ? "no checkpoint yet" : `saved at step ${integer(saved)}`;
  return [
    "Steps not saved",
    ...(isStale ? [integer(null), "see braid status"] : [integer(unsaved), note]),
  ];
}

/**
 * @param {Status} status
 * @param {boolean} isStale
 */
function tilesOf(status, isStale) {
  const { step, usual_step_s: pace, tokens_seen: tokens, mfu, peak_gib: memory } = status;
  const left = isStale ? undefined : status.left_s;
  const gpu = [mfu && `MFU ${(mfu * 100).toFixed(1)}%`, memory && `${memory.toFixed(1)} GiB`]
    .filter(Boolean).join(", ");
  const skipped = status.skipped_steps > 0 && `${integer(status.skipped_steps)} skipped`;
  const checked = status.hash_checked_step;
  return [
    [
      "Step",
      integer(step),
      `of ${integer(status.steps)}, ${skipped || `in ${duration(status.elapsed_s)}`}`,
    ],
    [
      "Loss",
      precise(status.loss),
      status.eval_loss == null ? "" : `validation ${precise(status.eval_loss)}`,
    ],
    [
      "Gradient norm",
      precise(status.grad_norm, 3),
      status.lr == null ? "" : `learning rate ${status.lr.toExponential(2)}`,
    ],
    [
      "Tokens a second",
      compact(pace && tokens && tokens / step / pace),
      gpu || (pace ? `${precise(pace, 3)} s a step` : ""),
    ],
    ["Tokens seen", compact(tokens), checked ? `copies agreed at step ${integer(checked)}` : ""],
    unsavedTile(status, isStale),
    [
      "Time left",
      duration(left),
      left ? `ends ${clockTime(Date.now() / 1000 + left)}` : "",
    ],
  ].map(([name, figure, note]) =>
    element(
      "div",
      {},
      element("dt", {}, name),
      element("dd", { class: "figure" }, figure),
      element("dd", { class: "note" }, note),
    )
  );
}

/**
 * @param {Status} status
 * @param {Stragglers} stragglers
 * @returns {[string, Tone]}
 */
function stateOf(
  { state, since_step_s: silence = 0, usual_step_s: pace = 0 },
  { stragglers, job },
) {
  if (state === "failed") return ["Failed", "bad"];
  if (state === "finished") return ["Finished", "good"];
  if (state === "stopped") return ["Stopped", ""];
  if (state === "starting") return ["Starting", ""];
  if (silence > Math.max(5 * pace, 10)) return [`No step for ${duration(silence)}`, "warn"];
  if (stragglers.length > 0) {
    return [stragglers.length === 1 ? "1 straggler" : `${stragglers.length} stragglers`, "bad"];
  }
  return job ? ["Slow", "warn"] : ["Training", "good"];
}

/**
 * @param {string} text
 * @param {Tone} tone
 */
function showState(text, tone) {
  showText(byId("state"), text);
  byId("state").className = `pill ${tone}`;
  const dot =
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 8 8"><circle cx="4" cy="4" r="3.5" fill="${
      ICON_COLOURS[tone]
    }"/></svg>`;
  byId("icon").setAttribute("href", `data:image/svg+xml,${encodeURIComponent(dot)}`);
}

class Dashboard {
  #charts = {
    loss: new Chart(byId("loss")),
    norm: new Chart(byId("grad_norm")),
    schedule: new Chart(byId("lr")),
    rate: new Chart(byId("tokens_per_s")),
  };
  #metrics = new MetricCharts();
  #grid = new RankGrid(byId("grid"), byId("rank"));
  #experts = new ExpertMap();
  #controls = new Controls(() => this.refresh());
  #latestOnly = false;
  #isUnlocking = false;
  #toggleError = "";
  #poll = 0;
  /** @type {Status | undefined} */
  #status;

  constructor() {
    for (const [id, latestOnly] of Object.entries({ "whole-run": false, latest: true })) {
      byId(id).addEventListener("click", () => this.#choose(latestOnly));
    }
    byId("detector").addEventListener("click", () => this.#toggleDetector());
    byId("unlock").addEventListener("click", () => {
      this.#isUnlocking = true;
      byId("sign-in").hidden = false;
      byId("token").focus();
    });
    byId("sign-in").addEventListener("submit", (event) => {
      event.preventDefault();
      const field = /** @type {HTMLInputElement} */ (byId("token"));
      storeToken(field.value);
      field.value = "";
      this.refresh();
    });
    document.addEventListener("visibilitychange", () => this.refresh());
  }

  /** Starts polling now, and ends any earlier polling loop. */
  async refresh() {
    const poll = ++this.#poll;
    while (poll === this.#poll) {
      const reply = await snapshot(this.#latestOnly).catch((/** @type {Error} */ error) => error);
      if (poll !== this.#poll) return;
      reply instanceof Error ? this.#showFailure(reply) : this.#show(reply);
      await new Promise((done) => setTimeout(done, document.hidden ? HIDDEN_POLL_MS : POLL_MS));
    }
  }

  /** @param {boolean} latestOnly */
  #choose(latestOnly) {
    this.#latestOnly = latestOnly;
    byId("latest").ariaPressed = String(latestOnly);
    byId("whole-run").ariaPressed = String(!latestOnly);
    this.refresh();
  }

  async #toggleDetector() {
    const path = byId("detector").ariaChecked === "true" ? "straggler/disable" : "straggler/enable";
    this.#toggleError = await request("POST", path).then(
      () => "",
      (error) => `Not changed: ${error.message}`,
    );
    this.refresh();
  }

  /** @param {import("./api.js").Snapshot} reply */
  #show(reply) {
    const { status, stragglers, events, history, readOnly } = reply;
    this.#status = status;
    this.#isUnlocking &&= readOnly;
    this.#controls.show(reply);
    enable("detector", !readOnly);
    byId("sign-in").hidden = !this.#isUnlocking;
    byId("main").hidden = false;
    byId("main").classList.remove("stale");
    const share = status.step / status.steps;
    document.title = `${Math.floor(share * 100)}% · ${precise(status.loss)} · ${status.name}`;
    showText(byId("name"), status.name);
    showText(byId("summary"), summaryOf(status));
    showState(...stateOf(status, stragglers));
    showChildren(byId("alerts"), alertItems(status, stragglers));
    showChildren(byId("tiles"), tilesOf(status, false));
    showChildren(byId("events"), events.toReversed().map(eventItem));
    byId("progress").setAttribute("value", String(share));

    const common = {
      steps: history.step,
      alarms: events.filter(isAlarm).map((event) => event.step),
    };
    const dots = { steps: history.eval.step, values: history.eval.loss.mean };
    this.#charts.loss.show({ ...common, series: history.loss, dots });
    this.#charts.norm.show({ ...common, series: history.grad_norm });
    this.#charts.schedule.show({ ...common, series: history.lr, fromZero: true });
    this.#charts.rate.show({ ...common, series: history.tokens_per_s, fromZero: true });
    this.#metrics.show(history, common.alarms);
    this.#experts.show(status);
    this.#showRanks(stragglers);
  }

  /** @param {Stragglers} stragglers */
  #showRanks({ enabled, pending, step, ranks }) {
    const wanted = enabled !== pending;
    byId("detector").ariaChecked = String(wanted);
    const settled = enabled
      ? (step > 0 ? `As of step ${integer(step)}` : "Measuring")
      : "Not measured";
    const note = pending ? `Turns ${wanted ? "on" : "off"} at the next logged step` : settled;
    showText(byId("detector-note"), this.#toggleError || note);
    this.#grid.show(ranks);
  }

  /** @param {Error} error */
  #showFailure(error) {
    const wantsToken = error instanceof HttpError && error.status === 401;
    byId("sign-in").hidden = !wantsToken;
    byId("main").hidden = !this.#status;
    byId("main").classList.add("stale");
    this.#controls.disable();
    if (wantsToken) {
      showText(byId("summary"), "");
      return showState(sessionStorage.getItem("token") ? "Wrong token" : "Locked", "warn");
    }
    // The monitor ends with its job. Its last state stays shown, and a restarted job is picked up.
    if (this.#status) showChildren(byId("tiles"), tilesOf(this.#status, true));
    showState(
      this.#status
        ? `Ended or unreachable after step ${integer(this.#status.step)}`
        : "Unreachable",
      "",
    );
  }
}

// A link may carry the token after a #, which is sent to no server.
if (location.hash.startsWith("#token=")) {
  storeToken(location.hash.slice("#token=".length));
  history.replaceState(null, "", location.pathname);
}
new Dashboard().refresh();
