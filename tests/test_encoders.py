import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModel, AutoTokenizer, ByT5Tokenizer, T5Config

from gfnet.encoders import encoder as encoder_module
from gfnet.encoders.backends import PACKABLE, Backend
from gfnet.encoders.huggingface import HuggingFaceEncoder
from gfnet.encoders.stack import EncoderStack
from gfnet.errors import GfnetError
from gfnet.features.sentences import sentence_starts
from gfnet.hardware import default_device
from tests.encoding import vectors_of

TEXTS = ["goal", "the soup of today", "not good", "very good", "orbit rocket comet lunar probe", "xyz"]
PADDED = ["mpnet", "gpt2", "xlnet", "t5"]


@pytest.fixture(scope="module")
def bert(tiny_encoder):
    return HuggingFaceEncoder(tiny_encoder("bert"), 512, "fp32")


@pytest.mark.parametrize("architecture", [*PACKABLE, *PADDED])
def test_vectors_and_gradients_match_transformers_padded_model(tiny_encoder, architecture):
    encoder = HuggingFaceEncoder(tiny_encoder(architecture), 512, "fp32")
    assert (encoder.tuning_backend is Backend.PADDED) == (architecture in PADDED)
    padded = AutoModel.from_pretrained(tiny_encoder(architecture))
    batch = AutoTokenizer.from_pretrained(tiny_encoder(architecture))(TEXTS, padding=True, return_tensors="pt")
    body = padded.get_encoder() if architecture == "t5" else padded
    states = body(input_ids=batch.input_ids, attention_mask=batch.attention_mask).last_hidden_state
    expected = (states * batch.attention_mask[..., None]).sum(1) / batch.attention_mask.sum(1, keepdim=True)
    actual = vectors_of(encoder, TEXTS)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(EncoderStack([encoder]).encode(TEXTS).vectors, expected)

    upstream = torch.randn(expected.shape, generator=torch.Generator().manual_seed(0))
    actual.backward(upstream)
    expected.backward(upstream)
    for name, parameter in encoder.model.named_parameters():
        torch.testing.assert_close(parameter.grad, padded.get_parameter(name).grad, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("architecture", [*PACKABLE, *PADDED])
def test_empty_and_overlong_texts(tiny_encoder, architecture):
    encoder = HuggingFaceEncoder(tiny_encoder(architecture), 64, "fp32")
    vectors = EncoderStack([encoder]).encode(["", "goal " * 300, "goal " * 299 + "soup"]).vectors
    assert vectors.isfinite().all()
    assert not torch.allclose(vectors[1], vectors[2])


@given(st.lists(st.lists(st.sampled_from(["goal", "soup", "xyz"]), max_size=70).map(" ".join), min_size=1, max_size=5))
def test_windows_hold_every_token_once_and_fit(bert, texts):
    windows = bert.windows(texts)
    for text, document in zip(texts, (windows.documents[row] for row in range(len(texts))), strict=True):
        cls, *expected, sep = bert.tokenizer(text, verbose=False).input_ids
        framed = [windows.tokens[window].tolist() for window in document]
        assert [token for window in framed for token in window[1:-1]] == expected
        assert all(window[0] == cls and window[-1] == sep and len(window) <= 32 for window in framed)
        assert len(framed) == max(1, -(-len(expected) // 30))


def test_an_excerpt_can_reach_either_end(bert):
    windows = bert.windows(["soup", "goal " + "the " * 100 + "orbit"])
    first, last = (
        bert.tokenizer.decode(windows.excerpts(np.arange(2), 2, np.full(2, x)).read(np.arange(2)).tokens.values)
        for x in (0, 0.999)
    )
    assert ("soup" in first, "goal" in first, "orbit" in first) == (True, True, False)
    assert ("soup" in last, "goal" in last, "orbit" in last) == (True, False, True)


def test_a_sentences_vector_is_the_mean_of_its_tokens_in_context(bert):
    text = "not good! the soup of today?\n\nxyz"
    states = bert.reader("fp32")(bert.windows([text]).tokens)
    expected = torch.stack([part.mean(0) for part in states.split([1 + 3, 5, 3 + 1])])
    sentences = EncoderStack([bert]).encode(["goal", text, "", text]).sentences
    assert sentences.lengths.tolist() == [1, 3, 1, 3]
    torch.testing.assert_close(torch.from_numpy(sentences[3]), expected)


@given(st.lists(st.text("ab .!\n。好😀\u200b", max_size=900), min_size=1, max_size=4))
def test_sentences_share_out_a_documents_tokens(bert, texts):
    [windows] = EncoderStack([bert]).tokenize(texts)
    assert windows.sentences.lengths.tolist() == [len(sentence_starts(text)) for text in texts]
    assert [windows.sentences[row].sum() for row in range(len(texts))] == windows.sizes.tolist()
    assert windows.sentences.values.min() >= 0


def test_a_special_token_in_a_text_stays_text(bert):
    assert bert.windows(["goal [SEP] goal"]).tokens.values.tolist().count(bert.tokenizer.sep_token_id) == 1


def test_small_calls_give_the_same_vectors(bert, monkeypatch):
    texts = [*TEXTS, "goal soup " * 50]
    expected = vectors_of(bert, texts)
    monkeypatch.setitem(encoder_module.TOKENS_PER_CALL, "cpu", 10)
    torch.testing.assert_close(EncoderStack([bert]).encode(texts).vectors, expected)


def test_bf16_is_close_to_fp32(bert, tiny_encoder):
    half = HuggingFaceEncoder(tiny_encoder("bert"), 512, "bf16").to(default_device())
    actual = vectors_of(half, TEXTS).cpu()
    expected = vectors_of(bert, TEXTS)
    assert actual.dtype == torch.float32
    assert 0 < (actual - expected).norm() < 0.02 * expected.norm()


def test_the_cache_goes_by_content(tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("GFNET_CACHE", str(tmp_path / "cache"))
    encoded, encode = [], HuggingFaceEncoder.sentence_sums
    monkeypatch.setattr(HuggingFaceEncoder, "sentence_sums", lambda self, x: encoded.append(len(x)) or encode(self, x))

    def newly_encoded(texts, seed, window=512):
        shutil.copytree(tiny_encoder("bert", seed), tmp_path / "encoder", dirs_exist_ok=True)
        stack = EncoderStack([HuggingFaceEncoder(str(tmp_path / "encoder"), window, "fp32")])
        encoded.clear()
        torch.testing.assert_close(stack.encode(texts, cached=True).vectors, vectors_of(stack, texts))
        return sum(encoded)

    assert newly_encoded(TEXTS + TEXTS, seed=0) == len(TEXTS)
    assert newly_encoded(TEXTS[::-1], seed=0) == 0
    assert newly_encoded([*TEXTS, "goal " * 20], seed=0) == 1
    assert newly_encoded(["goal " * 20], seed=0, window=8) == 1
    assert newly_encoded(TEXTS, seed=1) == len(TEXTS)


def test_an_encoder_that_lacks_weights_is_refused(tiny_encoder, tmp_path):
    config = Path(shutil.copytree(tiny_encoder("bert"), tmp_path / "deeper"), "config.json")
    config.write_text(config.read_text().replace('"num_hidden_layers": 2', '"num_hidden_layers": 3'))
    with pytest.raises(GfnetError, match=r"no weights for encoder\.layer\.2"):
        HuggingFaceEncoder(str(config.parent), 512, "fp32")


def test_a_tokenizer_written_in_python(tmp_path):
    AutoModel.from_config(
        T5Config(vocab_size=384, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    ).save_pretrained(tmp_path)
    ByT5Tokenizer().save_pretrained(tmp_path)
    [windows] = EncoderStack([HuggingFaceEncoder(str(tmp_path), 12, "fp32")]).tokenize(["Yes, so. No way.", ""])
    assert (windows.tokens.lengths.tolist(), windows.sentences.values.tolist()) == ([9, 9, 1], [10, 8, 1])
