"""A small SVG canvas. Every text and attribute passes through escaping here."""

import textwrap
from collections.abc import Callable, Sequence

from markupsafe import Markup, escape

# In pixels. Text is 12 high, which prints at 9 pt, and no figure is wider than A4 leaves room for.
PAGE_WIDTH = 680
LETTER = 7.2
LINE = 14


def _attribute(name: str, value: object) -> str:
    return f' {name.rstrip("_").replace("_", "-")}="{escape(f"{value:.1f}" if isinstance(value, float) else value)}"'


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def wrap(text: str, width: float, most_lines: int = 3) -> list[str]:
    """To fit so many pixels."""
    return textwrap.wrap(text, int(width / LETTER), max_lines=most_lines, placeholder="…") or [""]


def linear(low: float, high: float, start: float, stop: float) -> Callable[[float], float]:
    return lambda value: start + (stop - start) * (value - low) / ((high - low) or 1)


class Canvas:
    def __init__(self, width: int, height: int, description: str) -> None:
        self._opening = {"viewBox": f"0 0 {width} {height}", "width": width, "role": "img", "aria_label": description}
        self._parts: list[str] = []

    def add(self, tag: str, content: str = "", /, **attributes: object) -> None:
        self._parts.append(
            f"<{tag}{''.join(map(_attribute, attributes, attributes.values()))}>{escape(content)}</{tag}>"
        )

    def text(self, x: float, y: float, content: str, anchor: str = "start", **attributes: object) -> None:
        self.add("text", content, x=x, y=y, text_anchor=anchor, **attributes)

    def lines(self, x: float, middle: float, lines: Sequence[str], anchor: str = "start") -> None:
        for index, line in enumerate(lines):
            self.text(x, middle + 4 + LINE * (index - (len(lines) - 1) / 2), line, anchor)

    def line(self, x1: float, y1: float, x2: float, y2: float, kind: str) -> None:
        self.add("line", x1=x1, y1=y1, x2=x2, y2=y2, class_=kind)

    def box(self, x: float, y: float, width: float, height: float, **attributes: object) -> None:
        self.add("rect", x=x, y=y, width=width, height=height, **attributes)

    def markup(self) -> Markup:
        opening = "".join(map(_attribute, self._opening, self._opening.values()))
        return Markup(f"<svg{opening}>{''.join(self._parts)}</svg>")
