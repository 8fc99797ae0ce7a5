"""A one-line replacement for `dspy.GEPA`."""

try:
    from curricle.dspy._optimizer import GEPA
except ImportError as error:
    if not (error.name or "").startswith("dspy"):
        raise
    raise type(error)(
        f'curricle.dspy needs DSPy 3.5 or a later 3.x ({error}). In curricle\'s checkout, run: pip install ".[dspy]"',
        name=error.name,
    ) from error

__all__ = ["GEPA"]
