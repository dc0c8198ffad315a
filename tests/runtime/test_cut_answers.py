"""An answer that is cut short says so, and the reasoning options reach the template."""

import warnings

import frozen_vocab
import pytest
from frozen_vocab import CutAnswerWarning
from support.commands import FV, run

ENDLESS = "root ::= [a-z]{1000} [a-z]{1000}"
THINKING = """
{%- for message in messages %}<{{ message.role }}>
{%- if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}{{ message.content }}</turn>
{%- endfor %}
{%- if add_generation_prompt %}<assistant><think>{% if enable_thinking is false %}</think>{% endif %}{% endif %}
"""


@pytest.fixture
def thinker(tiny_gguf, tmp_path):
    (tmp_path / "template").write_text(THINKING.strip())
    return tiny_gguf("A"), "--chat-template-file", tmp_path / "template"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-n", 3, "--grammar", ENDLESS], "cut short: it reached the limit of 3 tokens"),
        (["-c", 256, "--grammar", ENDLESS], "cut short: the context of 256 tokens is full"),
        (["-n", 9, "--grammar", 'root ::= "z"'], None),
        (["-n", 9, "--grammar", 'root ::= "xyz"+', "-r", "y"], None),
    ],
)
def test_run_says_why_it_stopped(tiny_gguf, flags, words):
    errors = run(*FV, "run", tiny_gguf("C"), "a", *flags).stderr
    assert (words in errors and errors.count("\n") == 1) if words else errors == ""


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-n", 3, "--grammar", ENDLESS], "still reasoning, and gave no answer: it reached the limit"),
        (["--grammar", 'root ::= "hm"'], "still reasoning, and gave no answer: it ended there"),
        (["--grammar", 'root ::= "hm</think>yes"'], None),
        (["--grammar", 'root ::= "yes"', "--reasoning", "off"], None),
    ],
)
def test_run_notices_an_answer_that_never_came(thinker, flags, words):
    errors = run(*FV, "run", *thinker, "a", *flags).stderr
    assert words in errors if words else errors == ""


def test_the_reasoning_options_reach_run(thinker):
    def shown(*flags):
        return run(*FV, "run", *thinker, "a", "--display-prompt", "-n", 12, "--ignore-eos", "--temp", 0, *flags).stdout

    assert "</think>" not in shown()
    assert "<think></think>" in shown("--reasoning", "off")
    assert "</think>" in shown("--reasoning-budget", 0)
    assert "fv chat" in run(*FV, "run", *thinker, "-cnv", "--reasoning", "off", check=False).stderr


def test_python_is_told(thinker):
    with frozen_vocab.serve(*thinker, "-c", 256) as server:
        with pytest.warns(CutAnswerWarning, match="cut short: it ended after 3 tokens"):
            answer = server.complete("a", grammar=ENDLESS, max_tokens=3)
        assert (answer.finish_reason, answer.usage.completion_tokens) == ("length", 3)
        with pytest.warns(CutAnswerWarning, match="end of the context"):
            pieces = list(stream := server.complete("a", grammar=ENDLESS, stream=True))
        assert (stream.answer, stream.answer.finish_reason) == ("".join(pieces), "length")
        with pytest.warns(CutAnswerWarning, match="still reasoning"):
            answer = server.chat("a", max_tokens=5, ignore_eos=True, temperature=0)
        assert answer == "" != answer.reasoning
        with warnings.catch_warnings(action="error"):
            assert server.complete("a", grammar='root ::= "z"').finish_reason == "stop"
