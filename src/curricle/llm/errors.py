"""The ways in which a call to a model gives nothing usable."""

from curricle.core.errors import CurricleError, Outage


class ModelFailure(CurricleError):
    """The model gave no usable answer."""


class CutOff(ModelFailure):
    """The reply ran into `max_output_tokens`."""


class PromptTooLong(ModelFailure):
    """The server refused the prompt, or dropped part of it. A shorter one may do."""


class Rejected(ModelFailure):
    """The server will not take the request as it is."""


class ModelUnavailable(ModelFailure, Outage):
    """The endpoint is down, throttled or silent."""
