import json
import re

import numpy as np
import pytest
from frozen_vocab.runtime.probe import Probe
from safetensors.numpy import load_file
from support import real
from support.commands import FV, fv, peak_megabytes, refusal
from support.tiny import MIXED_TEXTS, PROSE, TOKENS, byte_level_json, sentencepiece_model, tensors_of, write_folder
from tokenizers import Tokenizer

pytestmark = pytest.mark.slow

WORDS = ["water", "waterfall", "fall river delta", "waterfall river", "naïve", "水循環", "c++", '<b>&"$x"']
TEXT = 'water waterfalls, a waterfall river delta;  water\n waterf naïveté 水循環です c++ underwater <b>&"$x" '


@pytest.fixture
def words(tmp_path):
    (tmp_path / "words.txt").write_text("\n".join(WORDS), "utf-8")
    return tmp_path / "words.txt"


def weights(folder):
    return load_file(folder / "model.safetensors")


def assert_splits_alike(folder, texts):
    fv("convert", folder, folder / "out.gguf")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    with Probe(folder / "out.gguf", context=1) as probe:
        for text in texts:
            assert probe.encode(text, as_prompt=True).tolist() == tokenizer.encode(text).ids
            assert probe.decode(probe.encode(text)) == text
    return tokenizer


@pytest.mark.parametrize("arm", "ABC")
def test_words_are_added_and_the_rest_is_kept(trained, donor, words, tmp_path, arm):
    before = {path: path.read_bytes() for path in trained(arm).iterdir()}
    fv("extend", trained(arm) / "model.safetensors", words, tmp_path / "out", "--donor", donor)
    assert {path: path.read_bytes() for path in trained(arm).iterdir()} == before

    old, new = weights(trained(arm)), weights(tmp_path / "out")
    for name, value in old.items():
        assert np.array_equal(new[name][: len(value)], value), name
    pieces = [Tokenizer.from_str(byte_level_json()).encode(" " + word).ids for word in WORDS]
    if arm == "A":
        name = "model.embed_tokens.weight"
        assert new[name][TOKENS:] == pytest.approx(np.stack([old[name][ids].mean(0) for ids in pieces]))
    else:
        (embedding,) = weights(donor).values()
        vectors = np.stack([embedding[ids].mean(0) for ids in pieces])
        wanted = (vectors - old["table_mu"]) @ old["table_W"] >= 0
        assert np.array_equal(np.unpackbits(new["table"][TOKENS:], axis=1), wanted)
        assert (new["seal"][TOKENS:] == old["seal"].min()).all()

    tokenizer = assert_splits_alike(tmp_path / "out", [TEXT, *MIXED_TEXTS])
    assert tokenizer.encode("".join(" " + word for word in WORDS[3:])).ids == list(range(TOKENS + 3, TOKENS + 8))
    fv("verify", tmp_path / "out", tmp_path / "out" / "out.gguf", "--text", words)


def test_extending_twice(trained, donor, words, tmp_path):
    fv("extend", trained("C"), words, tmp_path / "once", "--donor", donor)
    words.write_text("waterfall\nwaterway\n")
    assert "1 words added" in fv("extend", tmp_path / "once", words, tmp_path / "twice", "--donor", donor).stdout
    assert assert_splits_alike(tmp_path / "twice", [TEXT]).encode(" waterway").ids == [TOKENS + len(WORDS)]


@pytest.mark.parametrize("settings", [None, {"legacy": True}, {"legacy": False}])
def test_no_stray_spaces_where_the_tokenizer_prefixes_one(tmp_path, words, settings):
    source = write_folder(tmp_path / "A", "A", tokenizer=None)
    (source / "tokenizer.model").write_bytes(sentencepiece_model(add_dummy_prefix=True))
    if settings:
        (source / "tokenizer_config.json").write_text(json.dumps(settings | {"tokenizer_class": "LlamaTokenizer"}))
    fv("extend", source, words, tmp_path / "once")
    words.write_text("waterway\n")
    fv("extend", tmp_path / "once", words, tmp_path / "out")
    fv("convert", tmp_path / "out", tmp_path / "out.gguf")
    tokenizer = Tokenizer.from_file(str(tmp_path / "out/tokenizer.json"))
    text = TEXT + "waterway, naïve."
    ids = tokenizer.encode(text, add_special_tokens=False).ids
    assert (ids[0], tokenizer.decode(ids)) == (TOKENS, text)
    assert {TOKENS + 3, TOKENS + len(WORDS)} <= set(ids)
    with Probe(tmp_path / "out.gguf", context=1) as probe:
        assert (probe.encode(text).tolist(), probe.decode(ids)) == (ids, text)


def test_stored_ids_are_split_anew_for_the_new_words(trained, donor, words, tmp_path):
    words.write_text("\n".join(sorted(set(re.findall("[a-z]{9,}", PROSE)))))
    fv("extend", trained("C"), words, tmp_path / "out", "--donor", donor)
    result = fv("eval", trained("C"), tmp_path / "out", "--json")
    old, new = (model["loss"] for model in json.loads(result.stdout)["models"])
    assert "splits that text anew" in result.stderr
    assert new["tokens"] < 0.95 * old["tokens"]
    assert new["characters"] == pytest.approx(old["characters"], abs=20)


def test_many_words_take_little_memory_and_too_many_are_refused(trained, donor, words, tmp_path):
    words.write_text("\n".join(f"w{number:x}q" for number in range(100_000)))
    assert peak_megabytes(*FV, "extend", trained("C"), words, tmp_path / "out", "--donor", donor) < 400
    words.write_text("\n".join(f"w{number:x}q" for number in range(4_200_000)))
    assert "past the limit of 4,194,304" in refusal("extend", trained("C"), words, tmp_path / "more", "--donor", donor)


def test_ten_thousand_words_on_gemmas_tokenizer(tmp_path, words):
    letters = np.random.default_rng(0).integers(97, 123, (10_000, 9), np.uint8)
    many = [row.tobytes().decode() for row in letters]
    words.write_text("\n".join(WORDS + many), "utf-8")
    source = write_folder(tmp_path / "A", "A", tensors_of("A", tokens=262_144), tokenizer=None)
    fv("extend", source, words, tmp_path / "out", "--tokenizer", real.gemma())
    tokenizer = assert_splits_alike(tmp_path / "out", [TEXT, *MIXED_TEXTS, PROSE[:20_000], "  ".join(many[:500])])
    assert tokenizer.encode(" " + many[-1]).ids == [2, tokenizer.get_vocab_size() - 1]


def test_a_word_file_however_it_was_saved(trained, donor, words, tmp_path):
    fv("extend", trained("C"), words, tmp_path / "clean", "--donor", donor)
    words.write_text("".join(f" {word}\t\n\n" for word in [*WORDS, "water", "the"]), "utf-8-sig", newline="\r\n")
    notes = fv("extend", trained("C"), words, tmp_path / "messy", "--donor", donor).stderr
    assert "1 duplicate" in notes
    assert "already known as tokens: 'the'" in notes
    for name in ("tokenizer.json", "config.json"):
        assert json.loads((tmp_path / "messy" / name).read_bytes()) == json.loads(
            (tmp_path / "clean" / name).read_bytes()
        )
    np.testing.assert_equal(weights(tmp_path / "messy"), weights(tmp_path / "clean"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"\n", "no words"), (b"the\n", "already known"), (b"a\t3\n", "line 1"), ("é".encode("latin-1"), "UTF-8")],
)
def test_bad_word_files(trained, donor, words, tmp_path, content, cause):
    words.write_bytes(content)
    assert cause in refusal("extend", trained("C"), words, tmp_path / "out", "--donor", donor)
    assert not (tmp_path / "out").exists()


def test_bad_donors_and_outputs(trained, donor, words, tmp_path):
    command = ["extend", trained("C"), words]
    np.save(tmp_path / "other.npy", next(iter(weights(donor).values()))[::-1])
    assert "of the bits match" in refusal(*command, tmp_path / "out", "--donor", tmp_path / "other.npy")
    assert "64 wide" in refusal(*command, tmp_path / "out", "--donor", trained("A"))
    assert "needs --donor" in refusal(*command, tmp_path / "out")
    assert "exists" in refusal(*command, trained("C"), "--donor", donor)
    unnamed = write_folder(tmp_path / "in", "C", says_arm=False)
    assert "--arm B" in refusal("extend", unnamed, words, tmp_path / "out", "--donor", donor)
