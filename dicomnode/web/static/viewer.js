// The slice viewer. Positions are in pixels of the scan, whose first one spans 0 to 1.

import { Slices, fittingWindow } from "./slices.js";

const LUNG_BELOW_HU = -400;
const SURROUNDINGS_MM = 20;

class Viewer {
  constructor(root) {
    this.view = JSON.parse(root.dataset.view);
    this.slices = new Slices(root.dataset.slices, this.view.shape);
    this.canvas = root.querySelector("canvas");
    this.controls = Object.fromEntries([...root.querySelectorAll("[id]")].map((one) => [one.id, one]));
    this.marks = this.view.marks.filter((mark) => mark.point);
    this.centre = [this.slices.rows / 2, this.slices.columns / 2];
  }

  async start() {
    this.listenToControls();
    this.listenToPointer();
    const first = this.marks.find((mark) => mark.place !== null) ?? this.marks[0];
    await (first ? this.jump(first, true) : this.go(this.view.shape[0] >> 1));
    if (first && this.view.modality === "CT" && this.isInLung(first)) this.controls.preset.value = "-600 1500";
    this.applyPreset();
  }

  isInLung({ point: [, row, column] }) {
    const [, down, along] = this.view.spacing_mm.map((mm) => SURROUNDINGS_MM / mm);
    const around = [-1, 0, 1].flatMap((y) => [-1, 0, 1].map((x) => [row + y * down, column + x * along]));
    const isAir = (value) => value < LUNG_BELOW_HU && value > -950;
    return this.slice && around.filter((at) => isAir(this.slices.valueAt(this.slice, ...at))).length >= 3;
  }

  // One request at a time, for the latest slice that is wanted, however fast the wheel turns.
  async go(index) {
    this.controls.slice.value = index;
    if (this.isLoading) return;
    this.isLoading = true;
    try {
      while (this.slice?.index !== this.controls.slice.valueAsNumber) {
        this.slice = await this.slices.at(this.controls.slice.valueAsNumber);
        this.draw();
      }
    } catch (error) {
      this.slice = null;
      this.canvas.width = 0;
      this.controls.position.value = `This slice can't be shown. ${error.message}`;
    }
    this.isLoading = false;
  }

  step(by) {
    this.go(this.controls.slice.valueAsNumber + by);
  }

  // A finding's skin mark is seldom in the slice of its point, so jumping to it again goes there.
  async jump(mark, isAtStart = false) {
    const isThere = this.target === mark.point && this.controls.slice.valueAsNumber === Math.round(mark.point[0]);
    this.chosen = mark;
    this.target = (isThere && mark.skin) || mark.point;
    this.centre = this.target.slice(1).map((at) => at + 0.5);
    const values = document.getElementById(`finding-${mark.id}`);
    for (const one of document.querySelectorAll(".findings [aria-current]")) one.ariaCurrent = null;
    values.ariaCurrent = document.querySelector(`[data-jump="${mark.id}"]`).ariaCurrent = "true";
    if (!isAtStart) values.parentElement.scrollTop = values.offsetTop;
    await this.go(Math.round(this.target[0]));
    this.draw();
  }

  applyPreset() {
    const { value } = this.controls.preset;
    if (this.slice) this.setWindow(...(value === "auto" ? fittingWindow(this.slice) : value.split(" ").map(Number)));
  }

  setWindow(level, width) {
    const rounded = (value) => (Math.abs(width) > 50 ? Math.round(value) : Number(value.toPrecision(3)));
    this.controls.level.value = rounded(level);
    this.controls.width.value = rounded(width);
    this.draw();
  }

  // From the scan's pixels to the canvas's, keeping true proportions.
  get placement() {
    const { width, height } = this.canvas;
    const [, down, along] = this.view.spacing_mm;
    const { rows, columns } = this.slices;
    const scale = Math.min(width / (columns * along), height / (rows * down)) * this.controls.zoom.value;
    const offset = (room, size, at) =>
      size <= room ? (room - size) / 2 : Math.min(0, Math.max(room - size, room / 2 - at));
    const [x, y] = [scale * along, scale * down];
    const shift = [offset(width, columns * x, this.centre[1] * x), offset(height, rows * y, this.centre[0] * y)];
    return new DOMMatrix([x, 0, 0, y, ...shift]);
  }

  draw() {
    const { canvas, slice, controls } = this;
    if (!slice) return;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.setTransform(this.placement);
    pen.drawImage(this.slices.picture(slice, controls.level.valueAsNumber, controls.width.valueAsNumber), 0, 0);
    pen.resetTransform();
    if (controls.overlay.checked) this.view.marks.forEach((mark) => this.drawMark(pen, mark));
    const number = this.view.image_numbers[slice.index];
    controls.position.value = `Slice ${slice.index + 1} of ${this.view.shape[0]}${number === null ? "" : ` · image ${number}`}`;
  }

  drawMark(pen, mark) {
    const outline = this.slice.outlines[mark.id];
    const path = new Path2D();
    if (outline) path.addPath(new Path2D(outline), this.placement);
    pen.strokeStyle = pen.fillStyle = `rgb(${mark.colour})`;
    pen.lineWidth = (mark === this.chosen ? 2 : 1.2) * devicePixelRatio;
    pen.lineCap = "square";
    pen.font = `${13 * devicePixelRatio}px sans-serif`;
    const reach = 22 * devicePixelRatio;
    const inSlice = (at) =>
      at && Math.round(at[0]) === this.slice.index && this.placement.transformPoint({ x: at[2] + 0.5, y: at[1] + 0.5 });
    const [point, skin] = [mark.point, mark.skin].map(inSlice);
    if (point && (mark === this.chosen || !outline)) {
      const { x, y } = point;
      for (const [right, down] of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
        path.moveTo(x + right * reach * 0.6, y + down * reach * 0.6);
        path.lineTo(x + right * reach, y + down * reach);
      }
      pen.fillText(mark.label, x + reach * 0.8, y - reach * 0.8);
    }
    if (skin) {
      path.moveTo(skin.x + reach / 4, skin.y);
      path.arc(skin.x, skin.y, reach / 4, 0, 2 * Math.PI);
      pen.fillText(`${mark.label}, skin`, skin.x + reach * 0.8, skin.y + reach * 0.8);
    }
    pen.stroke(path);
  }

  listenToControls() {
    const { slice, zoom, overlay, preset, level, width } = this.controls;
    slice.addEventListener("input", () => this.step(0));
    preset.addEventListener("input", () => this.applyPreset());
    for (const one of [level, width]) one.addEventListener("input", () => (preset.value = ""));
    for (const one of [zoom, overlay, level, width]) one.addEventListener("input", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(this.canvas);
    for (const button of document.querySelectorAll("[data-jump]")) {
      button.addEventListener("click", () => {
        this.jump(this.marks.find((mark) => mark.id === Number(button.dataset.jump)));
        this.canvas.scrollIntoView({ block: "nearest" });
      });
    }
    const keys = {
      ArrowUp: () => this.step(1),
      ArrowDown: () => this.step(-1),
      PageUp: () => this.step(10),
      PageDown: () => this.step(-10),
      "+": () => zoom.stepUp(),
      "-": () => zoom.stepDown(),
      o: () => (overlay.checked = !overlay.checked),
      n: () => this.marks.length && this.jump(this.marks[(this.marks.indexOf(this.chosen) + 1) % this.marks.length]),
    };
    this.canvas.addEventListener("keydown", (event) => {
      const press = keys[event.key] ?? keys[event.key.toLowerCase()];
      if (!press || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      press();
      this.draw();
    });
  }

  listenToPointer() {
    const { canvas, controls } = this;
    const under = ({ offsetX, offsetY }) => {
      const at = { x: offsetX * devicePixelRatio, y: offsetY * devicePixelRatio };
      const { x, y } = this.placement.inverse().transformPoint(at);
      return [y, x];
    };
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.step(-Math.sign(event.deltaY));
    });
    canvas.addEventListener("dblclick", (event) => {
      this.centre = under(event);
      this.draw();
    });
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.grip = { x: event.x, y: event.y, level: controls.level.valueAsNumber, width: controls.width.valueAsNumber };
    });
    canvas.addEventListener("pointermove", (event) => {
      if (canvas.hasPointerCapture(event.pointerId)) {
        const { x, y, level, width } = this.grip;
        controls.preset.value = "";
        this.setWindow(level + ((event.y - y) * width) / 300, width * 2 ** ((event.x - x) / 150));
      }
      const value = this.slice && this.slices.valueAt(this.slice, ...under(event));
      const unit = this.view.modality === "CT" ? " HU" : "";
      controls.value.textContent = Number.isFinite(value) ? Number(value.toPrecision(5)) + unit : "";
    });
  }
}

const root = document.getElementById("viewer");
if (root) new Viewer(root).start();
