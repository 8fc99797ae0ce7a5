from dataclasses import FrozenInstanceError, replace
from fractions import Fraction

import numpy as np
import pytest

from curricle import Model, Settings
from curricle.core.errors import InputError


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"method": "defualt"}, "Unknown method 'defualt'. Did you mean 'default'?"),
        ({"without": ["regresion"]}, "Unknown without 'regresion'. Did you mean 'regression'?"),
        ({"priority": 3}, "priority is 3. Give a name or a function."),
        ({"pinned_tasks": "t1"}, "pinned_tasks is a list. Write ['t1']."),
        ({"without": None}, "without is None. Give a list."),
        ({"batch_size": 0}, "batch_size is 0. Give a whole number of at least 1."),
        ({"batch_size": True}, "batch_size is True. Give a whole number of at least 1."),
        ({"round_size": 2.5}, "round_size is 2.5. Give a whole number of at least 1."),
        ({"seed": "3"}, "seed is '3'. Give a whole number of at least 0."),
        ({"temperature": float("nan")}, "temperature is nan. Give a number above 0."),
        ({"usd_per_patch": -1}, "usd_per_patch is -1. Give a number of at least 0."),
        ({"score_range": (1, 0)}, "score_range is (1, 0). Give the lowest score, then the highest."),
        ({"pass_mark": 1.5}, "pass_mark is 1.5. Give a number above 0 and at most 1."),
        ({"judge": {"name": "m"}}, "judge is {'name': 'm'}. Give a curricle.Model, or its name."),
        ({"embedder": 5}, "embedder is 5. Give a name or a curricle.Model."),
        ({"noisy": "maybe"}, "noisy is 'maybe'. Give true or false."),
        ({"is_outage": True}, "is_outage is True. Give a function of an exception."),
        ({"max_component_chars": 0}, "max_component_chars is 0. Give a whole number of at least 1."),
    ],
)
def test_a_bad_setting_is_refused_at_once(given, message):
    with pytest.raises(InputError) as refusal:
        Settings(**given)
    assert str(refusal.value) == message


def test_numbers_and_lists_of_any_kind_become_plain():
    settings = Settings(
        batch_size=np.int64(4),
        temperature=np.float32(0.5),
        ema_rate=Fraction(1, 4),
        noisy=np.True_,
        score_range=[np.int32(0), 10],
        pinned_tasks=np.arange(2),
        pinned_scenarios=(name for name in "ab"),
    )
    plain = {"batch_size": 4, "temperature": 0.5, "ema_rate": 0.25, "noisy": True, "score_range": (0.0, 10.0)}
    assert repr(settings) == repr(Settings(**plain, pinned_tasks=("0", "1"), pinned_scenarios=("a", "b")))


def test_it_is_a_frozen_dataclass_that_keeps_what_it_is_given():
    model = Model("local", "http://127.0.0.1:1")
    settings = replace(Settings(order=sorted, embedder=model, judge="gpt-4o"), seed=2)
    assert (settings.order, settings.embedder, settings.judge, settings.seed) == (sorted, model, Model("gpt-4o"), 2)
    with pytest.raises(FrozenInstanceError):
        settings.seed = 3
    with pytest.raises(InputError):
        replace(settings, seed=-1)


def test_the_checks_on_patches_may_change_between_resumes():
    assert Settings(keep_placeholders=False, max_component_chars=10).deciding() == Settings().deciding()
