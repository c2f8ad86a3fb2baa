// Pans, zooms and selects by mouse and touch.
/** @import { Panel } from "./panel.js" */
/** @import { Viewer } from "./viewer.js" */

const SCROLLING_MS = 300;
const DRAG_PIXELS = 4;
let scrolledAt = -Infinity;
const noteScrolling = (/** @type {Event} */ event) => {
  scrolledAt = event.timeStamp;
};
addEventListener("scroll", noteScrolling, { capture: true });

/** @param {Viewer} viewer @param {Panel} panel */
export function listenToPointer(viewer, panel) {
  const { canvas } = panel;
  let [lastX, dragged] = [0, 0];
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return; // a context menu takes the release, so the drag would never end
    canvas.setPointerCapture(event.pointerId);
    [lastX, dragged] = [event.clientX, 0];
  });
  canvas.addEventListener("pointermove", (event) => {
    const dragging = canvas.hasPointerCapture(event.pointerId);
    viewer.hover(dragging || event.pointerType === "touch" ? undefined : event);
    if (!dragging) return;
    viewer.pan((lastX - event.clientX) / canvas.clientWidth);
    dragged += Math.abs(lastX - event.clientX);
    lastX = event.clientX;
  });
  canvas.addEventListener("pointerleave", () => viewer.hover(undefined));
  canvas.addEventListener("click", (event) => {
    if (dragged < DRAG_PIXELS) viewer.select(panel.spotAt(event, viewer.scene.shown));
  });
  canvas.addEventListener("dblclick", () => dragged < DRAG_PIXELS && viewer.frameSelected());
  canvas.addEventListener("wheel", (event) => {
    // A page that scrolls past the timeline is not caught by it.
    if (event.timeStamp - scrolledAt < SCROLLING_MS && !event.ctrlKey) return;
    event.preventDefault();
    const pixels = event.deltaMode ? 30 : 1;
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) viewer.pan((event.deltaX * pixels) / canvas.clientWidth);
    else viewer.zoom(1.003 ** (event.deltaY * pixels), viewer.shareAt(event));
  });
}
