"""Words, sentences and the choice of encoders beyond English."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gfnet.config import make_config
from gfnet.data.language import detect_language, localise
from gfnet.features.ngrams import made_of, ngram_keys
from gfnet.features.sentences import LONGEST, MAX_SENTENCES, sentence_starts
from gfnet.features.words import UNKNOWN, Vocabulary, segment

ENGLISH = ["The parcel came late and the box was torn.", "Great value", "I would order from them again!"]
CHINESE = ["今天天气很好，我们去公园散步。", "这家餐厅的菜非常好吃", "iPhone新品今日发布，价格上涨"]
GERMAN = ["Das Paket kam zu spät und war beschädigt.", "Sehr gute Qualität", "Ich würde wieder bestellen!"]
JAPANESE = ["今日は天気がいいので公園を散歩しました。", "このレストランの料理はおいしい"]


def sentences(text):
    return [text[start:end].strip() for start, end in pairwise([*sentence_starts(text), len(text)])]


def test_unspaced_scripts_get_real_words():
    assert segment("我们去公园，看iPhone！") == ["我们", "去", "公园", "看", "iphone", "!"]
    assert {"コーヒー", "公園"} < set(segment("公園でコーヒーを飲む"))
    assert segment("ฉันรักภาษาไทย")[:2] == ["ฉัน", "รัก"]


def test_the_ngrams_read_characters_and_words():
    vocabulary, _ = Vocabulary.learn(["我们 ok"])
    texts = ["ok 《我们》２", "ok, 2"]
    terms = vocabulary.spell_out(texts, vocabulary.number(texts))
    spelled = [[None if term == UNKNOWN else vocabulary.words[term] for term in terms[row]] for row in range(2)]
    assert spelled == [["ok", *" 《我们》2 ", None, "我们", None], ["ok", "2"]]


@pytest.mark.parametrize(("text", "expected"), [("a b cc", []), ("a b cc 我", ["a", "b", "a b"])])
def test_ngrams_of_characters_are_told_apart_only_beside_an_unspaced_script(text, expected):
    vocabulary, _ = Vocabulary.learn([text])
    keys = ngram_keys(vocabulary.number(["a b cc"]), 3).values
    names = np.array(["a", "b", "a b", "cc", "b cc", "a b cc"])
    assert names[made_of(keys, vocabulary.is_character)].tolist() == expected


def test_sentences():
    assert sentences("今天天气很好。我们去公园！好吗？") == ["今天天气很好。", "我们去公园！", "好吗？"]
    assert sentences("😀 Dr. Lee paid 3.5 euros. it was\nfine.\n\nBye") == [
        "😀 Dr. Lee paid 3.5 euros.",
        "it was\nfine.",
        "Bye",
    ]
    assert sentences("") == [""]


def test_a_text_without_full_stops_is_cut_between_words():
    chunks = sentences("seventy " * 100)
    assert len(chunks) == 4
    assert {word for chunk in chunks for word in chunk.split()} == {"seventy"}


@given(st.lists(st.sampled_from(["ab. ", "(", "好。", "\n\n", "x" * 300, "é ", "1. ", '"']), max_size=200).map("".join))
def test_sentences_cover_any_text_in_bounded_pieces(text):
    starts = sentence_starts(text)
    lengths = [end - start for start, end in pairwise([*starts, len(text)])]
    assert starts[0] == 0
    assert min(lengths) > 0 or not text
    assert len(starts) == MAX_SENTENCES or (len(starts) < MAX_SENTENCES and max(lengths) <= LONGEST)


@pytest.mark.parametrize(
    ("texts", "language"),
    [
        (ENGLISH * 50, "en"),
        ([text.upper() for text in ENGLISH] * 50, "en"),
        (CHINESE * 50, "zh"),
        (GERMAN * 50, "other"),
        (JAPANESE * 50, "other"),
        (ENGLISH * 50 + GERMAN * 50, "other"),
        (["12 34", "", "..."], "en"),
    ],
)
def test_the_language_of_a_corpus(texts, language):
    assert detect_language(texts) == language


@pytest.mark.parametrize("preset", ["fast", "full", "deep-fusion", "cographnet"])
def test_presets_switch_encoders_unless_the_user_names_some(preset):
    config = make_config({"preset": preset})
    assert localise(config, ENGLISH).encoders == config.encoders
    assert "google-bert/bert-base-chinese" in localise(config, CHINESE).encoders
    assert "multilingual" in localise(config, GERMAN).encoders[0]
    assert localise(make_config({"preset": preset, "language": "en"}), GERMAN).encoders == config.encoders
    assert localise(make_config({"preset": preset, "encoders": "mine"}), CHINESE).encoders == ("mine",)
