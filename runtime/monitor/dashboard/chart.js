import { svg } from "./dom.js";
import { compact, integer, precise } from "./format.js";

/**
 * @typedef {object} Plot
 * @property {number[]} steps
 * @property {import("./api.js").Series} series
 * @property {number[]} alarms steps to mark
 * @property {{steps: number[], values: (number | null)[]}} [dots]
 * @property {boolean} [fromZero]
 */

const MARGIN = { left: 50, right: 20, top: 8, bottom: 20 };

/**
 * About `count` round numbers within the range.
 * @param {number} low
 * @param {number} high
 * @param {number} count
 */
function ticks(low, high, count) {
  const rough = (high - low) / Math.max(count, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const stride = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.ceil(low / stride);
  return Array.from(
    { length: Math.floor(high / stride) - first + 1 },
    (_, i) => (first + i) * stride,
  );
}

/**
 * The y range. In a long series it leaves out the highest few points, which are marked at the top
 * edge: a run's start, or one spike, would flatten the rest. The latest dot is always within it.
 * @param {Plot} plot
 */
function valueRange({ steps, series, dots, fromZero }) {
  const marked = (dots?.values ?? []).filter((_, i) => (dots?.steps[i] ?? 0) >= steps[0])
    .filter((value) => value != null);
  const highs = series.max.filter((value) => value != null).sort((a, b) => a - b);
  const least = fromZero ? 0 : Math.min(...series.min.filter((value) => value != null), ...marked);
  const usual = highs[Math.floor((highs.length - 1) * (highs.length > 100 ? 0.95 : 1))];
  const most = Math.max(
    Math.min(highs[highs.length - 1], least + (usual - least) * 1.6),
    marked.at(-1) ?? -Infinity,
  );
  const room = Math.max((most - least) * 0.06, Math.abs(most) * 1e-4) || 1;
  return [least < 0 ? least - room : Math.max(least - room, 0), most + room];
}

/**
 * The runs of neighbouring points that have values, as indices.
 * @param {(number | null)[]} values
 */
function runsOf(values) {
  /** @type {number[][]} */
  const runs = [[]];
  values.forEach((value, i) => (value == null ? runs.push([]) : runs[runs.length - 1].push(i)));
  return runs.filter((run) => run.length > 0);
}

/** Maps steps and values to pixels. */
class Frame {
  /**
   * @param {Plot} plot
   * @param {HTMLElement} box
   */
  constructor(plot, box) {
    this.right = box.clientWidth - MARGIN.right;
    this.bottom = box.clientHeight - MARGIN.bottom;
    this.first = plot.steps[0];
    this.last = Math.max(plot.steps[plot.steps.length - 1], this.first + 1);
    const [low, high] = valueRange(plot);
    this.low = low;
    this.high = high;
  }

  /** @param {number} step */
  x(step) {
    return MARGIN.left +
      ((step - this.first) / (this.last - this.first)) * (this.right - MARGIN.left);
  }

  /** @param {number} value */
  y(value) {
    const share = Math.min(Math.max((value - this.low) / (this.high - this.low), 0), 2);
    return this.bottom - share * (this.bottom - MARGIN.top);
  }

  /**
   * @param {number} step
   * @param {string} kind
   */
  verticalLine(step, kind) {
    return svg("line", {
      class: kind,
      x1: this.x(step),
      x2: this.x(step),
      y1: MARGIN.top,
      y2: this.bottom,
    });
  }

  axes() {
    const rows = ticks(this.low, this.high, Math.max(this.bottom / 45, 3)).flatMap((value) => [
      svg("line", {
        class: "rule",
        x1: MARGIN.left,
        x2: this.right,
        y1: this.y(value),
        y2: this.y(value),
      }),
      svg(
        "text",
        { x: MARGIN.left - 8, y: this.y(value) + 4, "text-anchor": "end" },
        compact(value, 5),
      ),
    ]);
    const columns = ticks(this.first, this.last, this.right / 90).filter(Number.isInteger).map((
      step,
    ) =>
      svg(
        "text",
        { x: this.x(step), y: this.bottom + 16, "text-anchor": "middle" },
        compact(step, 7),
      )
    );
    return [...rows, ...columns];
  }
}

/**
 * @param {Plot} plot
 * @param {Frame} frame
 */
function curves({ steps, series }, frame) {
  const path = (/** @type {number[]} */ run, /** @type {(number | null)[]} */ values) =>
    run.map((i) => `${frame.x(steps[i]).toFixed(1)},${frame.y(values[i] ?? 0).toFixed(1)}`).join(
      " ",
    );
  return runsOf(series.mean).flatMap((run) => [
    svg("polygon", {
      class: "band",
      points: `${path(run, series.max)} ${path(run.toReversed(), series.min)}`,
    }),
    // The first point is repeated, so that an isolated point is drawn too.
    svg("polyline", { class: "mean", points: path([run[0], ...run], series.mean) }),
  ]);
}

/**
 * @param {Plot} plot
 * @param {Frame} frame
 */
function marks({ steps, series, alarms, dots }, frame) {
  const isBeyond = (/** @type {number} */ i) => (series.max[i] ?? -Infinity) > frame.high;
  const beyond = steps.filter((_, i) => isBeyond(i) && !isBeyond(i - 1)).map((step) =>
    svg("path", { class: "beyond", d: `M${frame.x(step)},0l4,6h-8z` })
  );
  const lines = [...new Set(alarms)].filter((step) => step >= frame.first).map((step) =>
    frame.verticalLine(step, "alarm")
  );
  const r = dots && dots.steps.length > 60 ? 2 : 4;
  const circles = (dots?.steps ?? []).flatMap((step, i) => {
    const value = dots?.values[i];
    if (value == null || step < frame.first) return [];
    return svg("circle", { class: "validation", cx: frame.x(step), cy: frame.y(value), r });
  });
  return [...beyond, ...lines, ...circles];
}

/** One series over the steps: its mean as a line, and its range as a band. */
export class Chart {
  /** @type {Plot | undefined} */
  #plot;
  /** @type {number | undefined} */
  #pointerX;
  #box;

  /** @param {HTMLElement} box */
  constructor(box) {
    this.#box = box;
    new ResizeObserver(() => this.#draw()).observe(box);
    box.addEventListener(
      "pointermove",
      (event) => this.#hover(event.clientX - box.getBoundingClientRect().left),
    );
    box.addEventListener("pointerleave", () => this.#hover(undefined));
  }

  /** @param {Plot} plot */
  show(plot) {
    this.#plot = plot;
    this.#draw();
  }

  /** @param {number | undefined} x */
  #hover(x) {
    this.#pointerX = x;
    this.#draw();
  }

  #draw() {
    const plot = this.#plot;
    if (!plot?.series.mean.some((value) => value != null)) return this.#box.replaceChildren();
    const frame = new Frame(plot, this.#box);
    const parts = [
      ...frame.axes(),
      ...curves(plot, frame),
      ...marks(plot, frame),
      ...this.#tooltip(plot, frame),
    ];
    this.#box.replaceChildren(svg("svg", { role: "img", "aria-label": this.#box.id }, ...parts));
  }

  /**
   * @param {Plot} plot
   * @param {Frame} frame
   */
  #tooltip({ steps, series }, frame) {
    const x = this.#pointerX;
    if (x == null) return [];
    const distances = steps.map((step) => Math.abs(frame.x(step) - x));
    const i = distances.indexOf(Math.min(...distances));
    const range = series.min[i] === series.max[i]
      ? ""
      : ` (${precise(series.min[i])} to ${precise(series.max[i])})`;
    const place = { class: "reading", x: frame.right, y: MARGIN.top + 12, "text-anchor": "end" };
    return [
      frame.verticalLine(steps[i], "cursor"),
      svg("text", place, `step ${integer(steps[i])}: ${precise(series.mean[i])}${range}`),
    ];
  }
}
