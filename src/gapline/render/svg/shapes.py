"""Figures of boxes and text, written directly. Nearly every page has some, and matplotlib takes longer to load
than a page takes to make."""

from collections.abc import Iterable
from html import escape

from gapline.base.text import terminal
from gapline.render.svg import palette

WIDTH = 768
LETTER_WIDTH = 7.2  # a little over the average, at the usual size
LEFT, CENTRE, RIGHT = "", 'text-anchor="middle"', 'text-anchor="end"'


def text(x: float, y: float, words: str, style: str = LEFT) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(terminal(words), quote=False)}</text>'


def box(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" {style}/>'


def document(height: int, shapes: Iterable[str]) -> str:
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    font = f'font-family="DejaVu Sans, Verdana, Arial, sans-serif" font-size="12" fill="{palette.INK}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', *shapes, "</svg>\n"])
