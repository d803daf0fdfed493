import math

import numpy as np
import pytest
from fixtures import MODELS, ROOT, copy_model, load_golden

import prenorm


def test_embeddings_match_sentence_transformers(tmp_path):
    golden = load_golden("embeddings")
    for index, case in enumerate(golden["cases"]):
        model = prenorm.Model(copy_model("bert", tmp_path / str(index), case["files"]), threads=1)
        vector = model.embed(golden["text"], truncate=True)
        np.testing.assert_allclose(vector, case["embedding"], atol=2e-5, err_msg=case["name"])


def test_embed_takes_texts_and_token_ids():
    model = prenorm.Model(MODELS / "bert")
    vectors = model.embed(["a b", "c", model.tokenizer.encode("a b")])
    np.testing.assert_array_equal(vectors, [model.embed("a b"), model.embed("c"), model.embed("a b")])
    assert model.embed([]).shape == (0, 24)
    with pytest.raises(prenorm.Error, match="tokens"):
        model.embed("a " * 1000)


def get_source(fields):
    if "image" in fields:
        return ROOT / fields["image"]
    return (fields["text"], fields["text_pair"]) if "text_pair" in fields else fields["text"]


def test_labels_match_transformers_pipelines(tmp_path):
    for index, case in enumerate(load_golden("classify")["cases"]):
        model = prenorm.Model(copy_model(case["model"], tmp_path / str(index), case["files"]), threads=1)
        results = model.classify_batch([get_source(run["input"]) for run in case["runs"]], truncate=True)
        for labels, run in zip(results, case["runs"], strict=True):
            for label, expected in zip(labels, run["labels"], strict=False):
                assert label.label == expected["label"] == model.info.labels[label.id]
                probability = math.nan if expected["probability"] is None else expected["probability"]
                assert label[2:] == pytest.approx((expected["logit"], probability), abs=1e-4, nan_ok=True)


def test_classify_batch_equals_single_calls():
    model = prenorm.Model(MODELS / "bert-classifier", threads=1)
    texts = ["a " * (index % 9) for index in range(70)]
    assert model.classify_batch(texts) == [model.classify(text) for text in texts]


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("bert", "a", "no classification head"),
        ("bert-classifier", "a " * 1000, "the model classifies at most"),
        ("vit", "missing.png", "missing.png"),
        ("vit", ("a.png", "b"), "no text_pair"),
    ],
)
def test_classify_rejects_invalid_input(name, source, message):
    with pytest.raises(prenorm.Error, match=message):
        prenorm.Model(MODELS / name).classify(source)
