// A chart of some series over time, with a legend that follows the pointer.
import { fill, h, onResize, svg } from "./dom.js";
import { clock } from "./format.js";
import { card } from "./widgets.js";

const HEIGHT = 156;
const MARGIN = { top: 10, right: 14, bottom: 24, left: 62 };

// The least round number that is not below `most`, and whose half is round too.
function roundTop(most, base) {
  if (most <= 0) return 1;
  const unit = base ** Math.floor(Math.log(most) / Math.log(base));
  const power = unit * 10 ** Math.floor(Math.log10(most / unit));
  return [1, 1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8, 10, 20].map((n) => n * power).find((n) => n >= most);
}

// A line breaks where there is no value.
function runsOf(points) {
  const runs = [[]];
  for (const point of points) {
    if (point) runs.at(-1).push(point);
    else runs.push([]);
  }
  return runs.filter((run) => run.length > 0);
}

export class Chart {
  #legend = h("div.legend");
  #plot = h("div.plot");
  #moment = h("span.muted");
  #cursor = svg("line.cursor", { y1: MARGIN.top, y2: HEIGHT - MARGIN.bottom });
  #samples = [];
  #blank = "Loading…";
  #seconds = 1;
  #pointer = null;
  #spec;

  // `spec` is {title, format, base, series}, and each series {name, tone, of(sample, seconds)}.
  constructor(spec, signal) {
    this.#spec = spec;
    this.element = card(spec.title, this.#moment, this.#legend, this.#plot);
    this.#plot.addEventListener("pointermove", (event) => {
      this.#point(event.clientX - this.#plot.getBoundingClientRect().left);
    });
    this.#plot.addEventListener("pointerleave", () => this.#point(null));
    onResize(this.#plot, signal, () => this.#draw());
  }

  show(samples, seconds) {
    this.#samples = samples;
    this.#seconds = seconds;
    this.#blank = samples.length > 0 ? "No calls" : "No samples yet";
    this.#draw();
  }

  fail() {
    if (this.#samples.length === 0) this.#blank = "Not loaded";
    this.#draw();
  }

  // The width stands for at least a minute, which ends at the last sample.
  get #span() {
    return Math.max(this.#samples.at(-1).at - this.#samples[0].at, 60);
  }

  #xOf(at) {
    const right = this.#plot.clientWidth - MARGIN.right;
    return right - ((this.#samples.at(-1).at - at) / this.#span) * (right - MARGIN.left);
  }

  #valuesOf(series) {
    return this.#samples.map((sample) => series.of(sample, this.#seconds));
  }

  #draw() {
    const { title, format, base = 10 } = this.#spec;
    // A bound far above the rest would flatten them, so it is then only in the legend.
    const peakOf = (one) => Math.max(...this.#valuesOf(one));
    const isFar = (one) => one.tone === "bound" && peakOf(one) > 4 * peakOf(this.#spec.series[0]);
    const series = this.#spec.series.filter((one) => !isFar(one));
    const known = series.flatMap((one) => this.#valuesOf(one)).filter((value) => value != null);
    this.#point(this.#pointer);
    if (known.length === 0) {
      fill(this.#plot, h("p.muted", this.#blank));
      return;
    }
    const top = roundTop(Math.max(...known), base);
    const floor = HEIGHT - MARGIN.bottom;
    const yOf = (value) => floor - (value / top) * (floor - MARGIN.top);
    const width = this.#plot.clientWidth;
    const levels = [0, top / 2, top].map((value) => [
      svg("line.grid", {
        x1: MARGIN.left,
        x2: width - MARGIN.right,
        y1: yOf(value),
        y2: yOf(value),
      }),
      svg("text", { x: MARGIN.left - 8, y: yOf(value) + 4, "text-anchor": "end" }, format(value)),
    ]);
    const times = ["end", "middle", "start"].map((anchor, halves) => {
      const at = this.#samples.at(-1).at - (halves * this.#span) / 2;
      const place = { x: this.#xOf(at), y: HEIGHT - 6, "text-anchor": anchor };
      return svg("text", place, clock(at * 1000));
    });
    const curves = series.map((one) => this.#curveOf(one, yOf)).reverse();
    const attributes = { width, height: HEIGHT, role: "img", "aria-label": title };
    fill(this.#plot, svg("svg", attributes, levels, times, curves, this.#cursor));
  }

  #curveOf(series, yOf) {
    const points = this.#valuesOf(series).map(
      (value, index) => value != null && [this.#xOf(this.#samples[index].at), yOf(value)],
    );
    const runs = runsOf(points);
    // With round caps, "h0" makes a dot of a run of one point.
    const line = runs.map((run) => `M${run.join("L")}h0`).join("");
    const area = runs.map((run) => `M${run.join("L")}V${yOf(0)}H${run[0][0]}Z`).join("");
    const isFirst = series === this.#spec.series[0];
    return svg(
      `g.${series.tone}`,
      isFirst && svg("path.area", { d: area }),
      svg("path.line", { d: line }),
    );
  }

  #point(x) {
    this.#pointer = x;
    const distance = (sample) => Math.abs(this.#xOf(sample.at) - x);
    const pointed =
      x !== null && this.#samples.length > 0
        ? this.#samples.reduce((best, each) => (distance(each) < distance(best) ? each : best))
        : null;
    const sample = pointed ?? this.#samples.at(-1);
    for (const end of ["x1", "x2"])
      this.#cursor.setAttribute(end, pointed ? this.#xOf(sample.at) : -9);
    fill(this.#moment, pointed && clock(pointed.at * 1000));
    const keys = this.#spec.series.map((series) => {
      const value = this.#spec.format(sample && series.of(sample, this.#seconds));
      return h(`span.${series.tone}`, h("small", series.name), h("b", value));
    });
    fill(this.#legend, keys);
  }
}
