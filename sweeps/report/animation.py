"""This module draws recorded episodes side by side, as an animated GIF."""

import io
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from traffic_env.recording import EpisodeRecorder, Frame, Point

_LONG_SIDE_PX = 1000
_MARGIN_PX = 12
_TITLE_PX = 28
_FRAME_MS = 80
_COLOURS = {
    "paper": "#ffffff",
    "road": "#d5d9de",
    "ink": "#1b2430",
    "moving": "#2166ac",
    "G": "#1a9850",
    "y": "#f0a500",
    "r": "#d73027",
}


def animate(episodes: Mapping[str, EpisodeRecorder]) -> bytes:
    """Return a GIF with a panel for each recorded episode, given the episodes by their titles.

    The episodes must share one network. The panels of a wide network are stacked, and those of a
    tall one stand side by side.
    """
    first = next(iter(episodes.values()))
    points = np.array([point for road in first.roads.values() for point in road])
    low, span = points.min(axis=0), np.maximum(np.ptp(points, axis=0), 1.0)
    stacked = span[0] > 1.4 * span[1]
    scale = (_LONG_SIDE_PX if stacked else 0.62 * _LONG_SIDE_PX) / span.max()
    width, height = (span * scale + 2 * _MARGIN_PX + (0, _TITLE_PX)).astype(int)
    width = max(width, 480)
    corners = [(0, i * height) if stacked else (i * width, 0) for i in range(len(episodes))]

    def pixel(point: Point, corner: tuple[int, int]) -> tuple[float, float]:
        x, y = (point[0] - low[0]) * scale, (point[1] - low[1]) * scale
        return corner[0] + _MARGIN_PX + x, corner[1] + height - _MARGIN_PX - y

    size = corners[-1][0] + width, corners[-1][1] + height
    background = Image.new("P", size, _COLOURS["paper"])
    for corner in corners:
        for road in first.roads.values():
            ImageDraw.Draw(background).line([pixel(p, corner) for p in road], _COLOURS["road"], 5)
    font = ImageFont.load_default(15)

    def draw(frames: tuple[Frame, ...]) -> Image.Image:
        image = background.copy()
        pen = ImageDraw.Draw(image)
        for title, frame, corner in zip(episodes, frames, corners, strict=True):
            for point in frame.moving:
                pen.circle(pixel(point, corner), 2, _COLOURS["moving"])
            for point in frame.standing:
                pen.regular_polygon((pixel(point, corner), 3.5), 4, fill=_COLOURS["ink"])
            for point, signal in zip(first.stop_lines, frame.signals, strict=True):
                colour = _COLOURS["G" if signal in "Gg" else "y" if signal in "yYu" else "r"]
                pen.circle(pixel(point, corner), 2, colour)
            caption = (
                f"{title} at {frame.time_s:.0f} s: {len(frame.standing)} standing, "
                f"{frame.lost_s / 60:.0f} min lost so far"
            )
            pen.text((corner[0] + _MARGIN_PX, corner[1] + 6), caption, _COLOURS["ink"], font)
        return image

    images = [draw(frames) for frames in zip(*(e.frames for e in episodes.values()), strict=True)]
    gif = io.BytesIO()
    images[0].save(gif, "GIF", save_all=True, append_images=images[1:], duration=_FRAME_MS, loop=0)
    return gif.getvalue()
