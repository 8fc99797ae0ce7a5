"""Numbers in words."""


def counted(number: int, noun: str, plural: str = "") -> str:
    plural = plural or noun + ("es" if noun.endswith(("s", "ch")) else "s")
    return f"{number:,} {noun if number == 1 else plural}"


def percent(share: float) -> str:
    return f"{share:.1%}"


def points(difference: float) -> str:
    return f"{round(100 * difference, 1) + 0.0:+.1f}"


def dollars(usd: float) -> str:
    return f"${usd:,.4f}" if 0 < usd < 0.01 else f"${usd:,.2f}"


def duration(seconds: float) -> str:
    for unit, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return counted(round(seconds / size), unit)
    return counted(max(round(seconds), 0), "second")
