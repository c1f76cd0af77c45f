// Makes pans, zooms and taps of what a mouse, a trackpad or fingers do.
import { useRef } from "preact/hooks";

const LEAST_DRAG_PX = 5;
const LINE_PX = 16;

export interface Gestures {
  /** Hears how far the content was pulled. */
  pan: (xPx: number, yPx: number) => void;
  zoom: (factor: number, clientX: number) => void;
  tap: (event: PointerEvent) => void;
  hover: (event: PointerEvent) => void;
}

/** Gives an element's handlers. Scrolling up and down by wheel or finger is left to the browser. */
export function useGestures({ pan, zoom, tap, hover }: Gestures) {
  const pointers = useRef(new Map<number, PointerEvent>()).current;
  const moved = useRef(false);
  return {
    onPointerDown(event: PointerEvent) {
      if (event.button !== 0) return;
      (event.currentTarget as Element).setPointerCapture(event.pointerId);
      pointers.set(event.pointerId, event);
      moved.current = pointers.size > 1;
    },
    onPointerMove(event: PointerEvent) {
      const last = pointers.get(event.pointerId);
      if (!last) {
        hover(event);
        return;
      }
      const [xPx, yPx] = [event.clientX - last.clientX, event.clientY - last.clientY];
      moved.current ||= Math.hypot(xPx, yPx) >= LEAST_DRAG_PX;
      if (!moved.current) return;
      pointers.set(event.pointerId, event);
      const other = [...pointers.values()].find((each) => each !== event);
      if (other) {
        const apart = ({ clientX, clientY }: PointerEvent) =>
          Math.max(1, Math.hypot(clientX - other.clientX, clientY - other.clientY));
        zoom(apart(event) / apart(last), other.clientX);
      } else pan(xPx, event.pointerType === "mouse" ? yPx : 0);
    },
    onPointerUp(event: PointerEvent) {
      if (pointers.delete(event.pointerId) && !moved.current) tap(event);
    },
    onPointerCancel(event: PointerEvent) {
      pointers.delete(event.pointerId);
    },
    onWheel(event: WheelEvent) {
      const unitPx = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : LINE_PX;
      const [xPx, yPx] = [event.deltaX * unitPx, event.deltaY * unitPx];
      // A trackpad's pinch comes as Ctrl and many small turns of the wheel.
      if (event.ctrlKey || event.metaKey) {
        zoom(Math.exp(-Math.max(-50, Math.min(50, yPx)) / 100), event.clientX);
      } else if (event.shiftKey || Math.abs(xPx) > Math.abs(yPx)) pan(-(xPx || yPx), 0);
      else return;
      event.preventDefault();
    },
  };
}
