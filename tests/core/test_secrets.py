"""What is taken for a key, and what is left alone."""

import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from curricle.core.secrets import guarded_json, redact, redact_bytes, secret_spans

BODY = "Madeup12" * 8
PREFIXED = [
    *(start + BODY[:40] for start in ("sk-", "sk-ant-api03-", "sk-or-v1-", "sk_live_", "gsk_", "xai-", "pplx-", "r8_")),
    *(start + BODY[:36] for start in ("ghp_", "gho_", "github_pat_", "glpat-", "xoxb-", "npm_", "nvapi-", "ya29.")),
    "hf_" + "madeUP" * 6,
    "sk-lf-3f2b8c1e-7a4d-4e9b-b1c2-9d8e7f6a5b4c",
    f"glpat-{BODY[1:10]}_{BODY[3:13]}",
    "AIza" + BODY[:35],
    "AKIA" + BODY[:16].upper(),
    f"eyJ{BODY[:12]}.eyJ{BODY[:20]}.{BODY[:20]}",
]
PLACES = [
    "postgres://app:{}@127.0.0.1/db",
    "redis://:{}@127.0.0.1:6379",
    "GET /x?api_key={}&page=2",
    "GET /x?page=2&key={} failed",
    "/blob?sv=2020&amp;sig={}",
    "Authorization: Bearer {}",
    "authorization: Basic {}",
    "headers={{'Authorization': 'Token {}'}}",
    'sent {{"x-goog-api-key": "{}"}}',
    "curl -H 'X-Api-Key: {}'",
    "Ocp-Apim-Subscription-Key: {}",
    "Cookie: theme=dark; session={}",
    "AWS_SECRET_ACCESS_KEY={}",
    "Server=db;Password={};Encrypt=true",
    "-----BEGIN PRIVATE KEY-----\n{0}{0}\n{0}\n-----END PRIVATE KEY-----",
]
ORDINARY = [
    "Reset the password: required. The token=5 and key=value, with max_tokens=100000000.",
    "x-api-key: missing. Authorization: Bearer YOUR_API_KEY. api_key=$OPENAI_API_KEY",
    "client = Client(api_key=settings.api_key, password=readPassword2(), secret=os.environ['S3'])",
    "http://127.0.0.1:8080?email=ann@example.com and postgres://app:${PASSWORD}@db and ssh://git@example.com:22/a",
    "/items?sort_key=created_2024&page_token=abc123def456&key=customer_id",
    'KeyError: {"key": "order_12345678", "token": "tok_12345678"}',
    "task-1234567890-risk-assessment-2024, sk-learn-compatible-estimators, 3f2b8c1e-7a4d-4e9b-b1c2-9d8e7f6a5b4c",
    "hf_gsm8k_train_sample_0001, xai-bench-2024-sample-17b, fw_HumanEvalPlus_00000042, sk-ISSUE-triage-000123-v2",
    "[secret:api_key-1] and [secret:DB_PASSWORD]: refused12345",
]


def nowhere(secret, text):
    """However the text is kept, the secret goes and the record can still be read."""
    value = {"said": f"first\n{text}", "nested": json.dumps([text])}
    kept = [
        redact(text),
        json.loads(guarded_json(value)),
        json.loads(redact_bytes(json.dumps(value).encode())),
        pickle.loads(redact_bytes(pickle.dumps((text, "after")))),
    ]
    assert kept[-1][1] == "after"
    assert redact(kept[0]) == kept[0]
    return secret not in repr(kept)


@pytest.mark.parametrize("key", PREFIXED)
def test_a_providers_key_is_found_by_its_shape(key):
    assert nowhere(key[-12:], key)
    assert redact(f"密钥 {key}, é") == "密钥 [secret], é"


@pytest.mark.parametrize("place", PLACES)
def test_a_credential_is_found_by_its_place(place):
    assert nowhere(BODY[:14], place.format(BODY[:14]))


def test_a_header_is_found_in_a_mapping():
    headers = {"X-Api-Key": BODY[:14], "password": 123456789, "Accept": "text/html5"}
    assert json.loads(guarded_json(headers)) == {**headers, "X-Api-Key": "[secret]"}
    assert pickle.loads(redact_bytes(pickle.dumps(headers))) == {**headers, "X-Api-Key": "*" * 14}


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_left_alone(text):
    assert redact(text) == text
    assert json.loads(guarded_json([text])) == [text]


@pytest.mark.parametrize(
    ("variable", "value", "is_key"),
    [
        ("POSTGRES_PASSWORD", "password", False),
        ("ADMIN_PASSWORD", "Administrator", False),
        ("SSH_KEY_PATH", "keys/id_ed25519", False),
        ("POSTGRES_PASSWORD", "password1", True),
        ("SMTP_PASS", "qzkvtrwhxbna", True),
        ("API_TOKEN", "aBeCiDoFuGaH", True),
    ],
)
def test_a_variables_value_is_a_key_unless_it_is_an_ordinary_word(monkeypatch, variable, value, is_key):
    monkeypatch.setenv(variable, value)
    assert redact(f"about {value}.") == f"about {f'[secret:{variable}]' if is_key else value}."
    monkeypatch.delenv(variable)
    assert redact(value) == value


def test_the_password_in_a_variables_url_is_known_in_both_spellings(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://app:made%2Fup%4012@127.0.0.1/db")
    assert redact("made/up@12 made%2Fup%4012") == "[secret:DATABASE_URL] [secret:DATABASE_URL]"


PIECES = ["api_key", "password", "cookie", "Authorization", "Bearer ", "a://b:", "?key", "private key-----", "sk-"]
TEXTS = st.lists(st.sampled_from([*PIECES, BODY[:24], *"=:@\"'\\\n ,;[]{}é密"]), max_size=10).map("".join)


@given(
    st.recursive(
        TEXTS | st.integers(10**8), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=6
    )
)
def test_redacted_json_is_still_json(value):
    assert type(json.loads(guarded_json(value))) is type(value)
    assert type(json.loads(redact_bytes(json.dumps(value, separators=(",", ":")).encode()))) is type(value)


@given(TEXTS)
def test_spans_are_what_redaction_removes(text):
    rest = text
    for start, end, _ in reversed(secret_spans(text)):
        rest = f"{rest[:start]}[secret]{rest[end:]}"
    assert rest == redact(text)
