import { Chart } from "./chart.js";
import { byId, element, showText } from "./dom.js";
import { precise } from "./format.js";

/** A chart for each of the loss's own metrics, such as DPO's rewards, with validation as dots. */
export class MetricCharts {
  /** @type {Map<string, {chart: Chart, note: HTMLElement}>} */
  #cards = new Map();

  /**
   * @param {import("./api.js").JobHistory} history
   * @param {number[]} alarms
   */
  show(history, alarms) {
    const names = history.metrics ?? [];
    byId("metrics").hidden = names.length === 0;
    for (const name of names) {
      const { chart, note } = this.#cards.get(name) ?? this.#add(name);
      const dots = { steps: history.eval.step, values: history.eval[name].mean };
      chart.show({ steps: history.step, series: history[name], alarms, dots });
      showText(note, dots.values.length > 0 ? `validation ${precise(dots.values.at(-1), 3)}` : "");
    }
  }

  /** @param {string} name */
  #add(name) {
    const box = element("div", { id: name, class: "chart" });
    const note = element("span", { class: "note" });
    const heading = element("div", { class: "heading" }, element("h2", {}, name), note);
    byId("metrics").append(element("div", { class: "card metric" }, heading, box));
    const card = { chart: new Chart(box), note };
    this.#cards.set(name, card);
    return card;
  }
}
