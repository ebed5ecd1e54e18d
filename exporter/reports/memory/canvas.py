"""A few shapes, and how to write them as SVG or PNG."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple, TypeAlias

from exporter.errors import MissingDependencyError

Point: TypeAlias = tuple[float, float]

_SHARPNESS = 2
_DASH = 4


class Area(NamedTuple):
    """A filled polygon."""

    corners: Sequence[Point]
    colour: str


class Line(NamedTuple):
    """A thin, straight line."""

    start: Point
    end: Point
    colour: str
    is_dashed: bool = False


class Text(NamedTuple):
    """One line of text, whose `start`, `middle` or `end` is at a point of its baseline."""

    at: Point
    words: str
    colour: str
    anchor: str = "start"
    size: int = 12


class Canvas(NamedTuple):
    """Shapes on white, each over those before it."""

    width: int
    height: int
    shapes: list[Area | Line | Text]


def as_svg(canvas: Canvas) -> bytes:
    """Return an SVG file."""
    width, height, shapes = canvas
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif">',
        f'<rect width="{width}" height="{height}" fill="#ffffff"/>',
        *map(_element, shapes),
        "</svg>\n",
    ]
    return "\n".join(lines).encode()


def _element(shape: Area | Line | Text) -> str:
    if isinstance(shape, Area):
        return f'<polygon points="{_points(shape.corners)}" fill="{shape.colour}"/>'
    if isinstance(shape, Line):
        dashes = f' stroke-dasharray="{_DASH}"' if shape.is_dashed else ""
        return f'<polyline points="{_points(shape[:2])}" stroke="{shape.colour}"{dashes}/>'
    (x, y), words, colour, anchor, size = shape
    style = f'fill="{colour}" text-anchor="{anchor}" font-size="{size}"'
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def _points(points: Sequence[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def as_png(canvas: Canvas) -> bytes:
    """Return a PNG file, at twice the size."""
    try:
        from PIL import Image, ImageDraw, ImageFont

        if not hasattr(ImageFont, "load_default_imagefont"):
            raise ImportError("its fonts have only one size")
    except ImportError as error:
        raise MissingDependencyError(
            "A PNG of memory needs Pillow 10.4 or later. Run `pip install --upgrade pillow`, "
            "or write an .svg, which needs nothing."
        ) from error

    def scaled(*points: Point) -> list[Point]:
        return [(x * _SHARPNESS, y * _SHARPNESS) for x, y in points]

    image = Image.new("RGB", (canvas.width * _SHARPNESS, canvas.height * _SHARPNESS), "white")
    pen = ImageDraw.Draw(image)
    for shape in canvas.shapes:
        if isinstance(shape, Area):
            pen.polygon(scaled(*shape.corners), shape.colour)
        elif isinstance(shape, Line):
            for ends in _dashes(shape):
                pen.line(scaled(*ends), shape.colour, _SHARPNESS)
        else:
            font = ImageFont.load_default(shape.size * _SHARPNESS)
            anchor = {"start": "ls", "middle": "ms", "end": "rs"}[shape.anchor]
            pen.text(scaled(shape.at)[0], shape.words, shape.colour, font, anchor)
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def _dashes(line: Line) -> list[tuple[Point, Point]]:
    (x, y), (end_x, end_y) = line.start, line.end
    count = max(1, round(math.dist(line.start, line.end) / _DASH)) if line.is_dashed else 1
    points = [(x + (end_x - x) * i / count, y + (end_y - y) * i / count) for i in range(count + 1)]
    return list(zip(points[::2], points[1::2], strict=False))
