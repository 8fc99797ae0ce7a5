"""Tells whose fault an error is: the candidate's, the account's or a passing outage's."""

from __future__ import annotations

import errno
import re
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum

from curricle.core.errors import Outage, Refused

Override = Callable[[BaseException], bool | None] | None
"""The setting `is_outage`, which has the first word."""


class Fault(StrEnum):
    """In order of precedence, for an error that shows signs of several."""

    ACCOUNT = "account"
    KEY = "key"
    TOO_LONG = "too long"
    OUTAGE = "outage"
    OWN = "own"

    @property
    def is_refusal(self) -> bool:
        """Waiting does not cure it: someone has to."""
        return self in (Fault.ACCOUNT, Fault.KEY)

    @property
    def has_no_score(self) -> bool:
        return self.is_refusal or self is Fault.OUTAGE


_REFUSALS = {
    Fault.ACCOUNT: ("The provider refused the account", "Check its credit, quota and permissions"),
    Fault.KEY: ("The provider refused the key", "Set a valid one"),
}

# Errors are matched by name, so that no client library has to be imported, and a traceback reads like an exception.
_NAMES = {
    Fault.ACCOUNT: re.compile("BillingError|PermissionDeniedError|InsufficientQuota|BudgetExceededError"),
    Fault.KEY: re.compile("AuthenticationError|^LMAuthError|^Unauthenticated$|NoCredentialsError"),
    Fault.TOO_LONG: re.compile("Context(Window|Length)Exceeded|ContextOverflow"),
    Fault.OUTAGE: re.compile(
        r"Connect(ion)?(Refused|Reset|Aborted)?(Error|Timeout)|RateLimit|ServiceUnavailable|InternalServer|BadGateway"
        "|Overloaded|APITimeout|(Read|Write|Pool)Timeout|RemoteProtocolError|Throttl|BrokenExecutor|KilledWorker"
        "|gaierror|ChunkedEncodingError|RemoteDisconnected|ServerDisconnected|ResourceExhausted|^(Outage|ProxyError)$"
        "|^LM(Transport|Timeout|LockTimeout|Server)Error"
    ),
}
_OUTAGE_UNLESS_STATUS = re.compile("^(APIError|ServerError|Timeout|URLError|(Read|Write)Error)$")
_FROM_A_CLIENT = re.compile("(?i:api|http)|Client|Server|Request|Status|Provider|OpenAI|Anthropic|^LM")
# These quote the candidate's data or a model's reply, which may say anything.
_QUOTING = re.compile(r"^(Assertion|Key|Index|Type|Attribute|Name|Syntax|Validation)Error$|Pars(e|er|ing)|Decode")
_STATUS = re.compile(
    r"""(?:\b(?:(?:error|status)[ _]?code|HTTP(?:/[\d.]+| error| status)?|API error|returned error)\W{1,4}"""
    r"""|(?:client|server) error '|["']code["']: ?["']?)([45]\d\d)\b"""
    r"|^([45]\d\d)(?: (?:Client|Server) Error|, message=| (?-i:[A-Z_]{7,})\b| \{)",
    re.IGNORECASE,
)
_WORDS = {
    Fault.ACCOUNT: re.compile(
        r"insufficient[_ ](quota|credits)|credit balance is too low|billing[_ ](hard[_ ]limit|not[_ ]active)"
        r"|reached your specified (workspace )?API usage limits|organization has been (disabled|deactivated)"
        # Gemini opens a passing rate limit with the same sentence as OpenAI does an empty balance.
        r"|exceeded your current quota(?![\s\S]*(google|RESOURCE_EXHAUSTED|retry in))",
        re.IGNORECASE,
    ),
    Fault.KEY: re.compile(
        r"API[_ ]key[_ ](is )?(not valid|invalid|expired)|(invalid|incorrect)[_ ](x-)?api[-_ ]key"
        "|ExpiredToken|UnrecognizedClientException",
        re.IGNORECASE,
    ),
    Fault.OUTAGE: re.compile(
        r"ThrottlingException|ServiceUnavailableException|overloaded_error|rate_limit_error"
        r"|\bE(CONNREFUSED|CONNRESET|AI_AGAIN|NETUNREACH)\b"
    ),
}
# Providers send these under any status. An agent's own output may say the same of a customer, so that is not searched.
_MONEY = r"(credits?|balance|(spend(ing)?|billing)[_ ](limit|cap))(?![a-z]| card)"
_NO_CREDIT = re.compile(
    rf"(insufficient|not enough|out of|no remaining|used (all|up)|exhausted|depleted|exceeded|reached|hit)"
    rf"([_ ](your|its|the|all|of|available|account|included|monthly|prepaid|api))*[_ ]{_MONEY}"
    rf"|{_MONEY}( (limit|is|are|has|have|been|was))* (insufficient|not enough|exhausted|depleted|exceeded|reached"
    r"|used up|too low|run out)|exceeded_current_quota|spend_limit_reached|budget has been exceeded"
    r"|Arrearage|account is in good standing|余额不足",
    re.IGNORECASE,
)
_TOO_LONG = re.compile(
    r"context[ _]?(length|window|size|limit)|(prompt|input|request|string|messages?)( is| was| are)? too (long|large)"
    r"|too many (input )?tokens(?!, please wait| per)|input tokens exceed|exceeds the maximum number of tokens"
    r"|maximum (prompt|model|input) length|reduce the length of",
    re.IGNORECASE,
)
_MODERATED = re.compile(r"flagged|content[ _]?(filter|policy|management)|invalid_prompt", re.IGNORECASE)
_NETWORK_ERRORS = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENOSPC)
_READ = 20_000  # Characters of a message or of a command's output.

_TRACEBACK = re.compile(r"^.*Traceback \(most recent call last\):\n", re.MULTILINE)
_CHAINED = re.compile(r"(another exception occurred|the following exception):\s*\Z|-- \d+ --+\s*\Z")
_RAISED = re.compile(r"^(?:[a-z_]\w*\.)*([A-Za-z_]\w*)(?: \[\w+\])?(?::|$)", re.MULTILINE)
_NAMED_ERROR = re.compile(r"(?:^|\. )(?:\w+\.)*(\w*(?:Error|Exception|Outage))(?: \[\w+\])?(?::|$)", re.MULTILINE)


def classify(error: BaseException, override: Override = None) -> Fault:
    """By the error and the errors that caused it."""
    verdict = None if override is None else override(error)
    fault = _of_chain(map(_of_exception, _chain(error)))
    if verdict is None or bool(verdict) == fault.has_no_score:
        return fault
    return Fault.OUTAGE if verdict else Fault.OWN


def is_outage(error: BaseException, override: Override = None) -> bool:
    """Whether the error is not the candidate's doing, and so must not be scored. Refusals are included."""
    return classify(error, override).has_no_score


def classify_response(status: int, body: object) -> Fault:
    """For a provider's answer that is an error. If that came inside a 200, the code in the body counts."""
    text = str(body)[:_READ]
    return _of(["APIError"], status if status >= 400 else _status_in(text), text)


def classify_named(name: str, message: str) -> Fault:
    """For an error of which another program kept only the name of its class and its message."""
    return _of([name], None, message[:_READ])


def classify_text(text: str) -> Fault:
    """By the error that a program's output ends with, so that one which it logged and got over does not count."""
    for fault, (opening, _) in _REFUSALS.items():
        if text.startswith(opening):
            return fault
    text = re.sub(r"\x1b\[[\d;]*m|\r|^ *\| ?", "", text[-_READ:], flags=re.MULTILINE).strip()
    return _of_chain(classify_named(name, message) for name, message in _last_errors(text))


def is_moderated(message: str) -> bool:
    """The provider would not take this content, and may well take other."""
    return bool(_MODERATED.search(message))


def labelled(fault: Fault, said: str) -> str:
    """The feedback of a rollout without a score, from which `classify_text` can tell a refusal."""
    if not fault.is_refusal or said.startswith(_REFUSALS[fault][0]):
        return said
    return f"{_REFUSALS[fault][0]}: {said}"


def refusal(fault: Fault, said: str) -> Refused:
    """The pause for a key or account problem."""
    cause = " ".join(labelled(fault, said).split())[:500].rstrip(".")
    return Refused(f"{cause}. {_REFUSALS[fault][1]}, then run the same command to carry on.")


def _gravest(faults: Iterable[Fault]) -> Fault:
    return min(faults, key=list(Fault).index, default=Fault.OWN)


def _of_chain(faults: Iterable[Fault]) -> Fault:
    """Latest first. An agent may shorten a prompt that was too long, and only then meet an outage."""
    named = [fault for fault in faults if fault is not Fault.OWN]
    return _gravest(named[:1] + [fault for fault in named if fault.is_refusal])


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    waiting: list[BaseException | None] = [error]
    while waiting:
        if (link := waiting.pop()) is None or id(link) in seen:
            continue
        seen.add(id(link))
        yield link
        waiting.append(link.__cause__ or (None if link.__suppress_context__ else link.__context__))
        if isinstance(link, BaseExceptionGroup):
            waiting += link.exceptions
        # LiteLLM's batch call returns its errors as answers, and GEPA then trips over their missing attributes.
        if isinstance(link, AttributeError) and isinstance(link.obj, BaseException):
            waiting.append(link.obj)


def _of_exception(error: BaseException) -> Fault:
    if isinstance(error, Outage):
        return fault if (fault := classify_text(str(error))).is_refusal else Fault.OUTAGE
    if isinstance(error, OSError) and error.errno in _NETWORK_ERRORS:
        return Fault.OUTAGE
    names, response = [kind.__name__ for kind in type(error).__mro__], getattr(error, "response", None)
    statuses = [getattr(error, "status_code", None), getattr(response, "status_code", None)]
    if any(map(_FROM_A_CLIENT.search, names)):
        statuses += [getattr(error, "code", None), getattr(error, "status", None)]
    status = next((status for status in statuses if isinstance(status, int) and 400 <= status < 600), None)
    # The openai package leaves a body that is a list out of its message; requests and httpx leave out any body.
    body = getattr(error, "body", None) or getattr(response, "_content", None) or ""
    return _of(names, status, f"{error!s:.{_READ}} {body!s:.{_READ}}")


def _of(names: list[str], status: int | None, message: str) -> Fault:
    def named(pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.search, names))

    faults = [fault for fault, pattern in _NAMES.items() if named(pattern)]
    if status is None and named(_QUOTING):
        return _gravest(faults)
    status = status or _status_in(message)
    if status == 403 and is_moderated(message):
        return Fault.OWN
    from_a_client = faults or status or named(_FROM_A_CLIENT)
    if from_a_client and _NO_CREDIT.search(message):
        return Fault.ACCOUNT
    if from_a_client or names in ([""], ["Error"]):
        faults += [fault for fault, pattern in _WORDS.items() if pattern.search(message)]
    # An overloaded server may mention the context too. A rate limit that one request exceeds by itself never passes.
    if _TOO_LONG.search(message) and (status not in (408, 429, 502, 503, 504, 529) or "equest too large" in message):
        faults.append(Fault.TOO_LONG)
    if status is None:
        return _gravest([*faults, Fault.OUTAGE if named(_OUTAGE_UNLESS_STATUS) else Fault.OWN])
    if status in (408, 429) or status >= 500:
        return _gravest([*faults, Fault.OUTAGE])
    by_status = {401: Fault.KEY, 402: Fault.ACCOUNT, 403: Fault.ACCOUNT, 413: Fault.TOO_LONG}
    return _gravest([*faults, by_status.get(status, Fault.OWN)])


def _status_in(message: str) -> int | None:
    found = _STATUS.search(message.strip())
    return int(found[1] or found[2]) if found else None


def _last_errors(text: str) -> Iterator[tuple[str, str]]:
    """The name and message of the last error printed, and of those chained to it. A bare last line has no name."""
    parts = _TRACEBACK.split(text)
    if len(parts) == 1:
        raised = list(_NAMED_ERROR.finditer(text))
        # Another language's stack trace is indented, and may be followed by a line or two.
        if raised and len(re.findall(r"\n[^\s}\]]", text[raised[-1].end() :])) <= 2:
            yield raised[-1][1], text[raised[-1].end() :]
        else:
            yield "", text.rpartition("\n")[2]
        return
    for at in reversed(range(len(parts))):
        if found := _RAISED.search(parts[at]):
            yield found[1], parts[at][found.end() :]
        if at and not _CHAINED.search(parts[at - 1]):
            return
