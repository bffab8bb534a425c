"""A GIF or an MP4 of an episode, with the bonus traced beneath."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageDraw

from explore.core.arrays import NumpyArray
from explore.core.errors import InputError, require_extra
from explore.core.state import replaced_whole
from explore_agents.runs.terminal import score_text

_WIDTH, _TRACE_HEIGHT, _TEXT_HEIGHT, _MARGIN = 320, 56, 18, 4
_BACKGROUND, _PAST, _FUTURE, _REWARD = (24, 24, 32), (253, 231, 37), (80, 80, 92), (90, 200, 250)


class Animation:
    def __init__(self, path: Path) -> None:
        self._path, self._is_video = path, path.suffix.lower() == ".mp4"
        if self._is_video:
            require_extra("av", "video")
        elif path.suffix.lower() != ".gif":
            raise InputError(f"A film's name ends in .gif or .mp4, and {path} does not.")
        self._pictures: list[Image.Image] = []
        self._scores: list[float] = []
        self._bonuses: list[float] = []

    def add(self, picture: NumpyArray, score: float, bonus: float | None) -> None:
        image = Image.fromarray(picture)
        sharpness = Image.Resampling.NEAREST if image.width <= _WIDTH else Image.Resampling.BOX
        self._pictures.append(image.resize((_WIDTH, round(image.height * _WIDTH / image.width)), sharpness))
        self._scores.append(score)
        if bonus is not None:
            self._bonuses.append(bonus)

    def save(self) -> None:
        frames = self._frames()
        milliseconds = 60 if len(self._pictures) > 50 else 200
        with replaced_whole(self._path) as file:
            if self._is_video:
                _write_mp4(file, frames, milliseconds)
            else:
                next(frames).save(
                    file, "GIF", save_all=True, append_images=frames, duration=milliseconds, loop=0
                )

    def _frames(self) -> Iterator[Image.Image]:
        top, steps = self._pictures[0].height, len(self._pictures)
        bottom = top + _TEXT_HEIGHT + (_TRACE_HEIGHT if self._bonuses else 0)
        bottom += bottom % 2  # H.264 needs even sides
        xs = np.linspace(_MARGIN, _WIDTH - _MARGIN, steps).tolist()
        heights = np.interp(self._bonuses, [min([0, *self._bonuses]), max([1e-30, *self._bonuses])], [0, 1])
        trace = list(zip(xs, bottom - _MARGIN - heights * (_TRACE_HEIGHT - 2 * _MARGIN), strict=False))
        for step, (picture, score) in enumerate(zip(self._pictures, self._scores, strict=True)):
            frame = Image.new("RGB", (_WIDTH, bottom), _BACKGROUND)
            frame.paste(picture)
            draw = ImageDraw.Draw(frame)
            draw.fontmode = "1"  # no smoothing, which would spend the GIF's colours
            draw.text((_MARGIN, top + _MARGIN), f"step {step + 1}   score {score_text(score)}", _REWARD)
            if trace:
                label = f"raw bonus {self._bonuses[step]:.3g}"
                draw.text((_WIDTH - _MARGIN, top + _MARGIN), label, _PAST, anchor="ra")
                for rewarded in np.flatnonzero(np.diff(self._scores[: step + 1], prepend=0) > 0):
                    draw.line([(xs[rewarded], top + _TEXT_HEIGHT), (xs[rewarded], bottom)], _REWARD)
                draw.line(trace[step:], _FUTURE)
                draw.line(trace[: step + 1], _PAST)
            yield frame


def _write_mp4(file: BinaryIO, frames: Iterator[Image.Image], milliseconds: int) -> None:
    """H.264 in yuv420p, which browsers and slides play."""
    import av

    with av.open(file, "w", format="mp4") as video:
        stream = video.add_stream("h264", Fraction(1000, milliseconds))
        for frame in frames:
            if not stream.codec_context.is_open:
                stream.width, stream.height, stream.pix_fmt = *frame.size, "yuv420p"
            video.mux(stream.encode(av.VideoFrame.from_image(frame)))
        video.mux(stream.encode())
