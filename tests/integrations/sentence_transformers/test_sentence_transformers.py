import json

import pytest
from typer.testing import CliRunner

from curricle.cli.main import build_app
from curricle.core.errors import InputError
from curricle.llm.embedders import load_embedder

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["The tool timed out.", "The request hit the timeout.", "The reply was not valid JSON.", "Malformed JSON."]


def test_the_default_embedder_gives_the_vectors_of_its_original():
    agreement = (load_embedder(MODEL).embed(TEXTS) * load_embedder("onnx").embed(TEXTS)).sum(axis=1)
    assert agreement == pytest.approx(1, abs=0.005)


def test_ingest_groups_paraphrases_with_another_model(tmp_path):
    rows = [{"id": n, "scenario": n, "score": 0, "feedback": text} for n, text in enumerate(TEXTS)]
    (source := tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def patterns(*arguments):
        words = ["patterns", *arguments, "--run", str(tmp_path / "run")]
        return CliRunner().invoke(build_app(), words, catch_exceptions=False).stdout

    patterns("ingest", str(source), "--embedder", "sentence-transformers:sentence-transformers/all-MiniLM-L12-v2")
    first, second, third, fourth = (failure["patterns"] for failure in json.loads(patterns("export"))["failures"])
    assert first == second != third == fourth


def test_a_folder_that_holds_no_model_is_explained(tmp_path):
    with pytest.raises(InputError, match="could not load"):
        load_embedder(f"sentence-transformers:{tmp_path}")
