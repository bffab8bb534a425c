import numpy as np
import pytest
from gymnasium import spaces

import explore
from tests.helpers import TWO


class Contrary(explore.DensityModel):
    """Thinks large numbers likely, and finds an odd number less likely for having seen it."""

    def query(self, obs):
        before = np.log((obs + 1) / 100)
        return before, before + np.where(obs % 2, -0.1, 0.1)

    learn = query


def test_the_report_has_known_values():
    report = explore.check_density_model(Contrary(), np.array([0, 1, 2, 4]), np.array([2, 3]))
    assert (report.fell, report.seen_above_unseen) == (0.25, (0.5 + 2) / 8)
    assert report.unseen_log_prob == pytest.approx(np.log([0.03, 0.04]).mean())


@pytest.mark.parametrize(("name", "options"), [("cts", {}), ("pixelcnn", {"learning_rate": 1e-4})])
def test_built_in_models_prefer_seen_frames_and_are_left_untrained(name, options, freeway_stacks):
    bonus = explore.make_bonus(name, spaces.Box(0, 255, (4, 84, 84), np.uint8), TWO, **options)
    before = bonus.pseudo_count(freeway_stacks[:1])
    report = explore.check_density_model(bonus, freeway_stacks, 255 - freeway_stacks[:5])
    assert report.fell < 0.05
    assert report.seen_above_unseen == 1
    assert bonus.pseudo_count(freeway_stacks[:1]) == before


def test_a_bonus_without_a_model_is_refused():
    with pytest.raises(explore.InputError, match="DensityModel"):
        explore.check_density_model(explore.Count(TWO, TWO), [0], [1])
