"""What this project knows about Montezuma's Revenge: where things are in its RAM, and which of them matter."""

from bisect import bisect
from typing import Any

import numpy as np
from numpy.typing import NDArray

GAME = "montezuma_revenge"

PYRAMID = (range(0, 3), range(3, 8), range(8, 15), range(15, 24))
"""The rooms of each floor, from the top and from the left."""

_RAM_BYTES = 128

# Addresses in RAM.
_CLOCK, _MODE, _ROOM, _X, _Y, _DEATH_TIMER, _JUMP_TIMER, _FALLEN = 0, 2, 3, 42, 43, 55, 86, 88
_OBJECT_X, _OBJECT_Y, _OBJECT_FACING, _OBJECT_KIND = 44, 45, 48, 49
_SKULL_X, _SKULL_FACING, _INVENTORY, _FLOOR = 47, 51, 65, 80
_CONTENTS, _ALL_CONTENTS = 66, 67  # four bits for this room, and then for every room, two to a byte

# Values and bit masks found there.
_CHANGING_ROOM, _DYING, _FALLING, _NOT_JUMPING, _FACING = 2, 6, 7, 255, 8
_BOUNCING_SKULLS, _SNAKES, _SPIDER = 5, 8, 10
_SWORDS, _KEYS, _AMULET = 0b0110_0000, 0b0001_1110, 0b0000_0001
_SKULL_ALIVE, _DOORS_SHUT = 0b0010, 0b1100
_PREY = dict.fromkeys((1, 5, 18), _SKULL_ALIVE) | dict.fromkeys((2, 3, 4, 13, 21), 0b1111)

# Gates are open, and floors are gone, for the first 36 frames of every 128. Only the safe part needs detail.
_PERIOD = 128
_PHASE_STARTS = dict.fromkeys((0, 7, 12), (12, 24, 36)) | dict.fromkeys((8, 10, 18, 20, 22), (36, 68, 100))
_DOOR_ROOMS = (1, 5, 17)
_SKULL_FLOORS = {1: 148, 5: 202, 18: 235}  # the player's height beside each rolling skull
_CELL, _SIGHT, _SKULL_OFFSET, _PAIR_GAP, _JUMP_HEIGHT, _MAIN_FLOOR = 4, 28, 32, 16, 20, 235  # pixels


def check_game(function: object, env: Any) -> None:
    """Refuse one of the functions here for another Atari game, whose RAM means something else."""
    game = getattr(env, "game", None) or getattr(env, "_game", GAME)  # ours, and ale-py's `AtariEnv`
    if function in (room, cell) and hasattr(env, "ale") and game != GAME:
        raise ValueError(f"That key reads the RAM of Montezuma's Revenge, but this game is {game}.")


def room(ram: NDArray[np.uint8]) -> int:
    """From 0 to 23. The game starts in room 1."""
    return int(ram[_ROOM])


def place(ale: Any, room: int, x: int, inventory: int, floor: int) -> None:
    """Move the player. The next room that it walks into is drawn in the colours of `floor`, and has its ladders."""
    for address, value in ((_ROOM, room), (_X, x), (_INVENTORY, inventory), (_FLOOR, floor)):
        ale.setRAM(address, value)


def cell(ram: NDArray[np.uint8]) -> tuple[object, ...] | None:
    """The player's place, and whatever changes how a move turns out there. Treasure is left to the score.

    It is None in a jump, a fall, a change of room or the death animation, where the joystick does nothing.
    """
    if ram.shape != (_RAM_BYTES,):
        raise ValueError(f"Montezuma's cells need the RAM, not an array of {ram.shape}. Set observe to ram.")
    data: list[int] = ram.tolist()
    falling = data[_MODE] == _FALLING and data[_FALLEN] > 0  # on a ledge's last pixel it says so for ever
    dying = data[_MODE] == _DYING or data[_DEATH_TIMER] > 0
    if falling or dying or data[_JUMP_TIMER] != _NOT_JUMPING or data[_MODE] == _CHANGING_ROOM:
        return None
    here = data[_ROOM]
    phase = bisect(_PHASE_STARTS.get(here, ()), data[_CLOCK] % _PERIOD)
    doors = (data[_CONTENTS] & _DOORS_SHUT, data[_INVENTORY] & _KEYS > 0) if here in _DOOR_ROOMS else ()
    enemy = _enemy_in_sight(data)
    amulet = data[_INVENTORY] & _AMULET if enemy else 0
    return here, data[_X] // _CELL, data[_Y] // _CELL, phase, doors, enemy, amulet, _prey(data)


def _prey(data: list[int]) -> tuple[int, ...]:
    """With a sword in hand, the rooms that still have something to kill with it."""
    if not data[_INVENTORY] & _SWORDS:
        return ()
    contents = {each: data[_ALL_CONTENTS + each // 2] >> (0 if each % 2 else 4) for each in _PREY}
    contents[data[_ROOM]] = data[_CONTENTS]
    return tuple(each for each, mask in _PREY.items() if contents[each] & mask)


def _enemy_in_sight(data: list[int]) -> tuple[int, ...]:
    """Where it is and where it is heading. An enemy that kills the player is gone for good."""
    alive, kind = data[_CONTENTS], data[_OBJECT_KIND]
    if abs(data[_Y] - _SKULL_FLOORS.get(data[_ROOM], 0)) < _JUMP_HEIGHT and alive & _SKULL_ALIVE:
        distance = data[_SKULL_X] + _SKULL_OFFSET - data[_X]
        return (distance // _CELL, data[_SKULL_FACING] & _FACING) if abs(distance) < _SIGHT else ()
    if abs(data[_Y] - _MAIN_FLOOR) >= _JUMP_HEIGHT or not alive:
        return ()
    distance, facing = data[_OBJECT_X] - data[_X], data[_OBJECT_FACING] & _FACING
    if kind == _SPIDER and abs(distance) < _SIGHT:
        return distance // _CELL, facing
    if kind == _BOUNCING_SKULLS and -_SIGHT - _PAIR_GAP < distance < _SIGHT:
        return distance // (2 * _CELL), facing, data[_OBJECT_Y] // (4 * _CELL), alive
    return (alive,) if kind == _SNAKES else ()
