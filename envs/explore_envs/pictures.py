"""How the small tasks look, as RGB uint8 [H, W, 3]."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

RENDERS: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 15}

_FLOOR, _WALL, _GOAL, _AGENT = (222, 235, 247), (70, 80, 95), (240, 190, 40), (215, 50, 50)


def grid_picture(
    walls: NDArray[np.bool_], goal: tuple[int, int] | None, agent: tuple[int, int]
) -> NDArray[np.uint8]:
    picture = np.where(walls[..., None], _WALL, _FLOOR).astype(np.uint8)
    if goal is not None:
        picture[goal] = _GOAL
    picture[agent] = _AGENT
    return picture.repeat(8, axis=0).repeat(8, axis=1)


def cart_picture(along_track: float, angle: float) -> NDArray[np.uint8]:
    """`along_track` is from −1 to 1, and an `angle` of 0 is upright."""
    image, x, y = Image.new("RGB", (320, 120), _FLOOR), 160 + 150 * along_track, 60
    draw = ImageDraw.Draw(image)
    draw.line([(10, y), (310, y)], _WALL)
    draw.rectangle([(x - 12, y - 5), (x + 12, y + 5)], _WALL)
    draw.line([(x, y), (x + 50 * math.sin(angle), y - 50 * math.cos(angle))], _AGENT, width=4)
    return np.array(image)
