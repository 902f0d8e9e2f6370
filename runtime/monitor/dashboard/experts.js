import { byId, element, showText } from "./dom.js";
import { integer, precise } from "./format.js";

// In pixels: the height that the rows share, a row's bounds, and what a label needs.
const MAP_HEIGHT = 320;
const MIN_ROW_HEIGHT = 4;
const MAX_ROW_HEIGHT = 22;
const LABEL_HEIGHT = 15;

/**
 * Each expert's tokens over an even share.
 * @param {number[]} tokens
 */
function loadsOf(tokens) {
  const even = tokens.reduce((sum, count) => sum + count) / tokens.length;
  return tokens.map((count) => count / (even || 1));
}

/** @param {number} load */
function timesText(load) {
  return `${load.toFixed(2)}×`;
}

/** MoE load heat map: a row per layer, with details of the hovered or busiest expert. */
export class ExpertMap {
  /** @type {number[]} */
  #layers = [];
  /** @type {number[]} */
  #tokens = [];
  /** @type {number[]} */
  #loads = [];
  /** @type {HTMLElement[]} */
  #cells = [];
  /** @type {Map<number, HTMLElement>} */
  #worstByRow = new Map();
  /** @type {number | undefined} */
  #hovered;
  #shape = "";

  constructor() {
    byId("loads").addEventListener("pointerover", (event) => {
      const index = this.#cells.indexOf(/** @type {HTMLElement} */ (event.target));
      if (index >= 0) this.#hover(index);
    });
    byId("loads").addEventListener("pointerleave", () => this.#hover(undefined));
  }

  /** @param {import("./api.js").Status} status */
  show({ expert_layers: layers, expert_tokens: tokens, expert_step: step, balance_loss: balance }) {
    byId("experts").hidden = !tokens;
    if (!layers || !tokens) return;
    this.#layers = layers;
    const shape = `${layers} ${tokens[0].length}`;
    if (shape !== this.#shape) this.#build(tokens[0].length);
    this.#shape = shape;
    const loads = tokens.map(loadsOf);
    this.#tokens = tokens.flat();
    this.#loads = loads.flat();
    this.#cells.forEach((cell, i) => {
      cell.classList.toggle("cold", this.#loads[i] < 1);
      const heat = Math.min(Math.abs(this.#loads[i] - 1), 1);
      cell.style.setProperty("--heat", `${Math.round(heat * 100)}%`);
    });
    this.#worstByRow.forEach((label, row) => showText(label, timesText(Math.max(...loads[row]))));
    showText(byId("experts-note"), `Balance loss ${precise(balance)}, as of step ${integer(step)}`);
    this.#showDetails();
  }

  /** @param {number} experts */
  #build(experts) {
    const map = byId("loads");
    const fitting = Math.floor(MAP_HEIGHT / this.#layers.length);
    const height = Math.min(Math.max(fitting, MIN_ROW_HEIGHT), MAX_ROW_HEIGHT);
    const gap = experts > 64 ? 0 : height < LABEL_HEIGHT ? 1 : 2;
    map.style.cssText = `--experts: ${experts}; --height: ${height}px; --gap: ${gap}px`;
    const labelEvery = Math.ceil(LABEL_HEIGHT / (height + gap));
    this.#cells = [];
    this.#worstByRow.clear();
    this.#hovered = undefined;
    map.replaceChildren();
    this.#layers.forEach((layer, row) => {
      const isLabelled = row % labelEvery === 0;
      const name = element("span", { class: "note" }, isLabelled ? `Layer ${layer}` : "");
      const cells = Array.from({ length: experts }, () => element("i", { class: "load" }));
      const worst = element("span", { class: "note" });
      if (isLabelled) this.#worstByRow.set(row, worst);
      this.#cells.push(...cells);
      map.append(name, ...cells, worst);
    });
  }

  /** @param {number | undefined} index */
  #hover(index) {
    this.#hovered = index;
    this.#showDetails();
  }

  #showDetails() {
    const loads = this.#loads;
    const index = this.#hovered ??
      loads.reduce((busiest, load, i) => (load > loads[busiest] ? i : busiest), 0);
    const experts = loads.length / this.#layers.length;
    const place = `${this.#layers[Math.floor(index / experts)]}, expert ${index % experts}`;
    const share = `${integer(this.#tokens[index])} tokens, ${
      timesText(loads[index])
    } an even share`;
    const lead = this.#hovered === undefined ? "Busiest is layer" : "Layer";
    showText(byId("expert"), `${lead} ${place}: ${share}`);
  }
}
