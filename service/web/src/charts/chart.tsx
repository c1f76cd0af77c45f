// Names reach ECharts only as plain labels, with no `rich` styles and no template strings, and as
// the text of tooltips built here. So neither its HTML nor its rich-text markup can apply to them.
import { BarChart, LineChart, ScatterChart } from "echarts/charts";
import { GridComponent, MarkLineComponent, TooltipComponent } from "echarts/components";
import { type EChartsType, init, use as register } from "echarts/core";
import { CanvasRenderer } from "echarts/renderers";
import type { EChartsOption } from "echarts";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { type Format, trimmed } from "../ui/format";
import { type Hue, type Theme, useTheme } from "../ui/theme";

register([BarChart, LineChart, ScatterChart]);
register([GridComponent, MarkLineComponent, TooltipComponent, CanvasRenderer]);

const LEAST_DRAG_PX = 6;

interface TooltipRow {
  name: string;
  value: string;
  hue?: Hue;
}

function element(tag: string, className: string, ...content: (Node | string)[]): HTMLElement {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...content);
  return made;
}

export function tooltip(title: string, rows: TooltipRow[]): HTMLElement {
  const line = ({ name, value, hue }: TooltipRow) =>
    element(
      "div",
      "",
      ...(hue ? [element("i", `swatch ${hue}`)] : []),
      element("span", "", name),
      element("b", "", value),
    );
  return element("div", "chart-tip", element("strong", "", title), ...rows.map(line));
}

/** What ECharts tells a tooltip's formatter about a point. */
export interface Hovered {
  seriesId?: string;
  seriesIndex?: number;
  dataIndex: number;
  axisValue?: number;
}

export function axisStyle(theme: Theme, format?: Format) {
  return {
    axisLine: { show: false },
    axisTick: { show: false },
    splitLine: { lineStyle: { color: theme.line } },
    nameLocation: "middle" as const,
    nameTextStyle: { color: theme.muted, fontSize: 11 },
    axisLabel: {
      color: theme.muted,
      fontSize: 11,
      hideOverlap: true,
      formatter: format && ((value: number | string) => trimmed(format)(Number(value))),
    },
  };
}

/** A value axis from 0 to beyond `top`, in at most `ticks` round steps. */
export function axisUpTo(top: number, ticks: number, binary = false) {
  const least = Math.max(top, 1) / ticks;
  const power = 10 ** Math.floor(Math.log10(least));
  const interval = binary
    ? 2 ** Math.ceil(Math.log2(least))
    : power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  return { interval, max: Math.max(1, Math.ceil(top / interval)) * interval };
}

interface ChartProps {
  /** Says what the chart shows to those who cannot see it. */
  label: string;
  heightPx: number;
  option: EChartsOption;
  /** Hears the x values between which the user dragged. */
  onDrag?: (from: number, to: number) => void;
  onPick?: (point: Hovered) => void;
}

export function Chart({ label, heightPx, option, onDrag, onPick }: ChartProps) {
  const theme = useTheme();
  const box = useRef<HTMLDivElement>(null);
  const chart = useRef<EChartsType | null>(null);
  const [drag, setDrag] = useState<{ fromPx: number; toPx: number } | null>(null);

  useLayoutEffect(() => {
    if (!box.current) return undefined;
    const made = (chart.current = init(box.current));
    const observer = new ResizeObserver(() => made.resize());
    observer.observe(box.current);
    return () => {
      observer.disconnect();
      made.dispose();
    };
  }, []);
  useLayoutEffect(() => {
    const whole: EChartsOption = {
      animation: false,
      textStyle: { fontFamily: theme.font },
      grid: { left: 64, right: 16, top: 12, bottom: 26 },
      ...option,
      tooltip: {
        confine: true,
        transitionDuration: 0,
        padding: 0,
        borderWidth: 0,
        backgroundColor: "transparent",
        axisPointer: { lineStyle: { color: theme.muted } },
        ...(option.tooltip as object),
      },
    };
    chart.current?.setOption(whole, { replaceMerge: ["series", "xAxis", "yAxis"] });
  }, [option, theme]);
  useLayoutEffect(() => {
    if (onPick) chart.current?.on("click", onPick);
    return () => {
      if (!chart.current?.isDisposed()) chart.current?.off("click", onPick);
    };
  }, [onPick]);

  const xOf = (event: PointerEvent) => {
    const { left, width } = (event.currentTarget as Element).getBoundingClientRect();
    return Math.max(0, Math.min(width, event.clientX - left));
  };
  const dragging = onDrag && {
    onPointerDown: (event: PointerEvent) => {
      if (event.button !== 0) return;
      (event.target as Element).setPointerCapture(event.pointerId);
      setDrag({ fromPx: xOf(event), toPx: xOf(event) });
    },
    onPointerMove: (event: PointerEvent) => {
      if (drag) setDrag({ ...drag, toPx: xOf(event) });
    },
    onPointerCancel: () => setDrag(null),
    onPointerUp: (event: PointerEvent) => {
      setDrag(null);
      if (!drag || Math.abs(xOf(event) - drag.fromPx) < LEAST_DRAG_PX) return;
      const ends = [drag.fromPx, xOf(event)].map(
        (px) => chart.current?.convertFromPixel({ xAxisIndex: 0 }, px) ?? NaN,
      );
      onDrag(Math.min(...ends), Math.max(...ends));
    },
  };
  return (
    <div class={onDrag ? "chart draggable" : "chart"} role="img" aria-label={label} {...dragging}>
      <div ref={box} style={{ height: `${heightPx}px` }} />
      {drag && (
        <i
          class="dragged"
          style={{
            left: `${Math.min(drag.fromPx, drag.toPx)}px`,
            width: `${Math.abs(drag.toPx - drag.fromPx)}px`,
          }}
        />
      )}
    </div>
  );
}
