import { element, showChildren, showText } from "./dom.js";
import { integer, precise, slowness } from "./format.js";

/** @typedef {import("./api.js").Rank} Rank */

// Up to this many ranks have cells with room for text.
const MAX_LABELLED = 64;
const STAGE_LABEL_WIDTH = 76;
const ISLAND_LABEL_WIDTH = 120;

// The slowdowns at the two ends of the colour scale.
const HEAT_MIN = 1.03;
const HEAT_MAX = 1.25;

/** @param {Rank} rank */
export function placeOf(rank) {
  return rank.gpu_uuid ? `${rank.host}, GPU ${rank.local_rank}` : rank.host;
}

/**
 * Groups a row's cells by data replica or, if each rank is a replica, by EP group.
 * @param {Rank} rank
 * @param {Rank} last the rank with the highest coordinates
 */
function groupOf(rank, last) {
  if (last.tensor_rank > 0 || last.context_rank > 0) return rank.data_rank;
  return last.expert_rank > 0 ? Math.floor(rank.data_rank / (last.expert_rank + 1)) : 0;
}

/**
 * @param {Rank} last the rank with the highest coordinates
 * @param {number} room the width for a stage's cells
 */
function cellSize(last, room) {
  const count = last.rank + 1;
  if (count <= 16) return { width: 84, height: 46, gap: 4 };
  if (count <= MAX_LABELLED) return { width: 44, height: 36, gap: 3 };
  const gap = count > 256 ? 1 : 2;
  const side = Math.round(Math.min(Math.max(400 / Math.sqrt(count), 4), 24));
  // A stage keeps to one row if that leaves its cells wide enough to point at.
  const between = 2 * gap * groupOf(last, last);
  const rows = (last.island + 1) * (last.stage + 1);
  const fitting = Math.floor((room - between) / (count / rows) - gap);
  return { width: fitting >= 6 ? Math.min(fitting, side) : side, height: side, gap };
}

/**
 * @param {Rank} rank
 * @param {Rank} last the rank with the highest coordinates
 */
function rowName(rank, last) {
  if (last.island === 0) return `Stage ${rank.stage}`;
  return last.stage === 0 ? `Island ${rank.island}` : `Island ${rank.island}, stage ${rank.stage}`;
}

/**
 * @param {Rank} rank
 * @param {Rank} last the rank with the highest coordinates
 */
function detailsOf(rank, last) {
  const withUnit = (/** @type {number | null | undefined} */ value, /** @type {string} */ unit) =>
    value == null ? "" : `${value < 1000 ? precise(value, 3) : integer(value)} ${unit}`;
  const facts = [
    [`Rank ${rank.rank}`, placeOf(rank)],
    ["Stage, data, tensor", `${rank.stage}, ${rank.data_rank}, ${rank.tensor_rank}`],
    ["Context rank", last.context_rank > 0 ? `${rank.context_rank}` : ""],
    ["Expert rank", last.expert_rank > 0 ? `${rank.expert_rank}` : ""],
    ["Compute", withUnit(rank.compute_ms, "ms")],
    ["Loading", withUnit(rank.data_ms, "ms")],
    ["Against expected", rank.slowdown == null ? "" : slowness(rank.slowdown)],
    ["Expert load", rank.expert_load == null ? "" : `${rank.expert_load.toFixed(2)}×`],
    ["Cause", rank.cause === "experts" ? "popular experts; the device is fine" : rank.cause],
    ["Temperature", withUnit(rank.temperature_c, "°C")],
    ["Power", withUnit(rank.power_w, "W")],
    ["Clock", withUnit(rank.clock_mhz, "MHz")],
    ["Throttled by", rank.throttle_reasons?.join(", ")],
    ["UUID", rank.gpu_uuid],
  ];
  return facts.flatMap(([name, value]) =>
    name && value ? element("div", {}, element("dt", {}, name), element("dd", {}, value)) : []
  );
}

/** Straggler heat map: a row per stage, with details of the hovered, selected or slowest rank. */
export class RankGrid {
  /** @type {Rank[]} */
  #ranks = [];
  /** @type {HTMLElement[]} */
  #cells = [];
  /** @type {number | undefined} */
  #selected;
  /** @type {number | undefined} */
  #hovered;
  #shape = "";
  #grid;
  #details;

  /**
   * @param {HTMLElement} grid
   * @param {HTMLElement} details
   */
  constructor(grid, details) {
    this.#grid = grid;
    this.#details = details;
    const rankAt = (/** @type {Event} */ event) => {
      const index = this.#cells.indexOf(/** @type {HTMLElement} */ (event.target));
      return index < 0 ? undefined : index;
    };
    addEventListener("resize", () => this.#fit());
    grid.addEventListener("pointerover", (event) => this.#hover(rankAt(event) ?? this.#hovered));
    grid.addEventListener("pointerleave", () => this.#hover(undefined));
    grid.addEventListener("click", (event) => {
      this.#selected = rankAt(event) === this.#selected ? undefined : rankAt(event);
      this.show(this.#ranks);
    });
  }

  /** @param {Rank[]} ranks */
  show(ranks) {
    this.#ranks = ranks;
    const last = ranks.at(-1);
    const layout = [last?.rank, last?.island, last?.stage, last && groupOf(last, last)].join();
    if (layout !== this.#shape) this.#build();
    this.#shape = layout;
    ranks.forEach((rank) => this.#paint(rank));
    this.#showDetails();
  }

  #fit() {
    const last = this.#ranks.at(-1);
    if (!last) return;
    const label = last.island > 0 ? ISLAND_LABEL_WIDTH : STAGE_LABEL_WIDTH;
    const { width, height, gap } = cellSize(last, this.#grid.clientWidth - label);
    this.#grid.style.cssText = `--width: ${width}px; --height: ${height}px; --gap: ${gap}px`;
  }

  #build() {
    this.#fit();
    this.#cells = this.#ranks.map(({ rank }) =>
      element("button", { class: "cell", "data-rank": rank })
    );
    const last = this.#ranks.at(-1);
    const rows = [...Map.groupBy(this.#ranks, (rank) => rowName(rank, last ?? rank))];
    this.#grid.replaceChildren(...rows.flatMap(([name, ranks]) => {
      const replicas = [...Map.groupBy(ranks, (rank) => groupOf(rank, last ?? rank)).values()]
        .map((group) =>
          element("div", { class: "replica" }, ...group.map(({ rank }) => this.#cells[rank]))
        );
      return [
        element("span", { class: "note" }, name),
        element("div", { class: "stage" }, ...replicas),
      ];
    }));
  }

  /** @param {Rank} rank */
  #paint(rank) {
    const cell = this.#cells[rank.rank];
    const heat = Math.min(
      Math.max(((rank.slowdown ?? 1) - HEAT_MIN) / (HEAT_MAX - HEAT_MIN), 0),
      1,
    );
    cell.style.setProperty("--heat", `${Math.round(heat * 100)}%`);
    cell.classList.toggle("hot", heat > 0.5);
    cell.classList.toggle("unknown", rank.slowdown == null);
    cell.classList.toggle("straggler", rank.cause != null);
    cell.ariaPressed = String(rank.rank === this.#selected);
    cell.ariaLabel = `Rank ${rank.rank}, ${rank.cause ? "straggler, " : ""}${
      slowness(rank.slowdown)
    }`;
    const isLabelled = this.#ranks.length <= MAX_LABELLED;
    cell.tabIndex = isLabelled || rank.cause ? 0 : -1;
    const name = this.#ranks.length <= 16 ? `rank ${rank.rank}` : rank.rank;
    showText(cell, isLabelled ? `${name}\n${slowness(rank.slowdown)}` : "");
  }

  /** @param {number | undefined} rank */
  #hover(rank) {
    this.#hovered = rank;
    this.#showDetails();
  }

  #showDetails() {
    const slowest =
      this.#ranks.filter((rank) => rank.cause).sort((a, b) =>
        (b.slowdown ?? 0) - (a.slowdown ?? 0)
      )[0];
    const shown = this.#ranks[this.#hovered ?? this.#selected ?? slowest?.rank ?? 0];
    showChildren(this.#details, shown ? detailsOf(shown, this.#ranks.at(-1) ?? shown) : []);
  }
}
