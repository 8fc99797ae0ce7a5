"""The keys of `[rollout.gaia2]`."""

from pydantic import Field, NonNegativeInt

from curricle.agent_benchmarks.options import Endpoint, Selection
from curricle.readers.config_tables import Table

DATASET = "meta-agents-research-environments/gaia2"


class Gaia2Options(Table):
    model: Endpoint
    judge: Endpoint | None = None

    scenarios: str | None = None
    dataset: str | None = None
    revision: str | None = None
    files: str | None = None

    train: Selection | None = None
    validation: Selection | None = None
    test: Selection | None = None
    split_sizes: list[NonNegativeInt] = Field([75, 65, 300], min_length=3, max_length=3)
    split_seed: int = 0

    fix_judge_capitals: bool = True
    max_steps: int = Field(80, ge=1)
    max_calls: int = Field(120, ge=1)
    retries: int = Field(4, ge=0)
    timeout: float = Field(1860.0, gt=0)
