"""What `stateful` attributes come back as."""

import collections
import enum

import numpy as np
import pytest
import torch
from torch import nn

import explore
from tests.helpers import TWO

Pair = collections.namedtuple("Pair", "first second")


class Holder(explore.Bonus):
    stateful = ("held",)

    def __init__(self, held):
        super().__init__(TWO, TWO)
        self.held = held


def loaded(saved, into, folder):
    explore.save_state(Holder(saved).state_dict(), folder / "state.pt")
    holder = Holder(into)
    holder.load_state_dict(explore.load_state(folder / "state.pt"))
    return holder.held


@pytest.mark.parametrize(
    ("hold", "take"),
    [
        (lambda part: part, lambda held: held),
        (lambda part: {"a": part, "b": 1}, lambda held: held["a"]),
        (lambda part: (0, part), lambda held: held[1]),
        (lambda part: [None, {"a": [part]}], lambda held: held[1]["a"][0]),
        (lambda part: Pair(1, part), lambda held: held.second),
    ],
)
@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda seed: nn.ParameterList([torch.tensor([seed / 2])]), lambda part: part[0].item()),
        (lambda seed: nn.Parameter(torch.tensor([seed / 2])), lambda part: part.item()),
        (lambda seed: torch.tensor([seed / 2], requires_grad=True), lambda part: part.item()),
        (np.random.default_rng, lambda part: part.random()),
    ],
)
def test_objects_are_refilled_wherever_they_are_held(hold, take, make, read, tmp_path):
    own = make(2)
    assert take(loaded(hold(make(1)), hold(own), tmp_path)) is own
    assert read(own) == read(make(1))


@pytest.mark.parametrize(
    ("saved", "into"),
    [
        (collections.deque([1, 2], maxlen=3), collections.deque(maxlen=3)),
        (collections.Counter(a=2), collections.Counter(b=1)),
        (Pair(1, [2, 3]), Pair(0, [])),
        ([collections.Counter(a=1), collections.Counter(b=1)], [collections.Counter()] * 2),
        (
            collections.defaultdict(collections.Counter, a=collections.Counter(b=2)),
            collections.defaultdict(collections.Counter),
        ),
        ({(1, 2), (3, 4)}, set()),
    ],
)
def test_containers_keep_their_kind(saved, into, tmp_path):
    assert repr(loaded(saved, into, tmp_path)) == repr(saved)


@pytest.mark.parametrize(
    ("saved", "into", "message"),
    [
        (nn.Linear(1, 1), None, "held an object"),
        ([nn.Linear(1, 1)], [], "held an object"),
        ({"a": nn.Linear(1, 1)}, {}, "held an object"),
        ({}, {"a": nn.Linear(1, 1)}, "without 'a'"),
        ([], [nn.Linear(1, 1)], "has 1 parts"),
        (nn.Parameter(torch.zeros(1)), nn.Parameter(torch.zeros(3)), r"shape \(3,\)"),
        (np.array(["a"]), None, "array of <U1 cannot be saved"),
        (enum.IntEnum("Colour", "red").red, None, "Colour cannot be saved"),
    ],
)
def test_what_cannot_come_back_is_refused(saved, into, message, tmp_path):
    with pytest.raises(explore.InputError, match=message):
        loaded(saved, into, tmp_path)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.uint64, torch.bfloat16, torch.float64])
def test_a_table_that_is_mostly_zeros_takes_little_room_and_comes_back_bit_for_bit(dtype, tmp_path):
    table = torch.zeros(300, 1000)
    table[[0, 7, 299], [0, 5, 999]] = torch.tensor([3, -0.0, 1])
    table = table.to(dtype)
    explore.save_state({"tables": [table]}, tmp_path / "state.pt")
    [loaded] = explore.load_state(tmp_path / "state.pt")["tables"]
    assert (loaded.dtype, (tmp_path / "state.pt").stat().st_size < 5000) == (dtype, True)
    assert torch.equal(loaded.view(torch.uint8), table.view(torch.uint8))
