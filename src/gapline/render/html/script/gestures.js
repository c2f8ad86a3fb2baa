// Pans and zooms a viewer by mouse, touch and keyboard.
/** @import { Viewer } from "./viewer.js" */

const SCROLLING_MS = 300;
const DRAG_PIXELS = 4;
let scrolledAt = -Infinity;
addEventListener("scroll", (event) => {
  scrolledAt = event.timeStamp;
});

/** @param {Viewer} viewer */
export function listenToKeys(viewer) {
  /** @type {[string[], () => void][]} */
  const keys = [
    [["w", "+", "="], () => viewer.zoom(1 / 1.5, viewer.pointer)],
    [["s", "-"], () => viewer.zoom(1.5, viewer.pointer)],
    [["a", "arrowleft"], () => viewer.pan(-0.15)],
    [["d", "arrowright"], () => viewer.pan(0.15)],
    [["0"], () => viewer.frame(viewer.scene.view.whole)],
    [["escape"], () => viewer.select(undefined)],
  ];
  viewer.root.addEventListener("keydown", (event) => {
    const found = keys.find(([names]) => names.includes(event.key.toLowerCase()));
    if (!found || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    found[1]();
  });
}

/** @param {Viewer} viewer @param {HTMLCanvasElement} canvas @param {(event: MouseEvent) => Spot | undefined} spotAt */
export function listenToPointer(viewer, canvas, spotAt) {
  let [lastX, dragged] = [0, 0];
  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    [lastX, dragged] = [event.clientX, 0];
  });
  canvas.addEventListener("pointermove", (event) => {
    const dragging = canvas.hasPointerCapture(event.pointerId);
    viewer.pointer = event.offsetX / canvas.clientWidth;
    viewer.hover(dragging ? undefined : spotAt(event), event);
    if (!dragging) return;
    viewer.pan((lastX - event.clientX) / canvas.clientWidth);
    [lastX, dragged] = [event.clientX, dragged + Math.abs(lastX - event.clientX)];
  });
  canvas.addEventListener("pointerleave", (event) => {
    viewer.pointer = 0.5;
    viewer.hover(undefined, event);
  });
  canvas.addEventListener("click", (event) => dragged < DRAG_PIXELS && viewer.select(spotAt(event)));
  canvas.addEventListener("dblclick", () => viewer.frameSelected());
  canvas.addEventListener("wheel", (event) => {
    // A page that scrolls past the timeline is not caught by it.
    if (event.timeStamp - scrolledAt < SCROLLING_MS && !event.ctrlKey) return;
    event.preventDefault();
    const pixels = event.deltaMode ? 30 : 1;
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) viewer.pan((event.deltaX * pixels) / canvas.clientWidth);
    else viewer.zoom(1.003 ** (event.deltaY * pixels), event.offsetX / canvas.clientWidth);
  });
}
