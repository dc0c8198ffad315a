"""`fv run` as a Unix tool. A base model repeats its prompt, which shows what reached it."""

import re
import signal
import subprocess

import pytest
from support.commands import FV, run

GREEDY = ["-n", 12, "--temp", 0, "--grammar", "root ::= [a-z]{400}"]
ENDLESS = ["-p", "a", "--ignore-eos", "--context-shift"]
PIPES = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def piped(data, *words):
    return subprocess.run([*FV, "run", *map(str, words)], input=data, capture_output=True, timeout=300, check=False)


def prompt_of(model, *words, data=b""):
    result = piped(data, model, "--grammar", 'root ::= "z"', *words)
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout.decode().removesuffix("z\n")


def test_only_the_text_is_printed(tiny_gguf):
    result = run(*FV, "run", tiny_gguf("C"), "-p", "The", *GREEDY)
    assert re.fullmatch(r"The[a-z]{12,}\n", result.stdout)
    assert re.fullmatch(r".*cut short.*\n", result.stderr)
    assert "eval time" in run(*FV, "run", tiny_gguf("C"), "-p", "The", *GREEDY, "--perf").stderr


def test_an_answer_that_ends_has_no_marker_and_no_warning(instruct):
    result = run(*FV, "run", instruct, "hello", "--grammar", 'root ::= "yes"')
    assert (result.stdout, result.stderr) == ("yes\n", "")


def test_piped_text_files_and_prompts_are_joined(tiny_gguf, tmp_path):
    (tmp_path / "file").write_bytes(b"\xef\xbb\xbfb\r\nc\r\n")
    words = ["e", "f", "-f", tmp_path / "file", "-p", "d"]
    assert prompt_of(tiny_gguf("C"), *words, data=b"\xef\xbb\xbfa\r\n") == "a\n\nb\r\nc\r\n\nd\n\ne f"
    assert prompt_of(tiny_gguf("C"), "-f", "/dev/stdin", data=b"a") == "a"
    assert prompt_of(tiny_gguf("C"), "--", "-t") == "-t"


@pytest.mark.parametrize(("flags", "escaped"), [([], "\t"), (["--no-escape"], r"\t")])
def test_a_backslash_stays_one_unless_it_is_in_p(tiny_gguf, flags, escaped):
    found = prompt_of(tiny_gguf("C"), r"C:\new", "-p", r"a\tb", *flags, data=rb"\\x41")
    assert found == f"\\\\x41\n\na{escaped}b\n\nC:\\new"


@pytest.mark.parametrize(
    ("data", "words"),
    [("text".encode("utf-16-le"), "UTF-16"), (b"caf\xe9 ", "not UTF-8"), (b"a " * 8_100_000, "past the limit")],
    ids=["UTF-16", "Latin-1", "huge"],
)
def test_piped_text_that_cannot_be_a_prompt(tiny_gguf, data, words):
    result = piped(data, tiny_gguf("C"), "a")
    assert (result.returncode, result.stdout) == (1, b"")
    assert words in result.stderr.decode()


@pytest.mark.parametrize("flag", ["-f", "-bf"])
def test_a_file_reaches_the_model_byte_for_byte(tiny_gguf, tmp_path, flag):
    (tmp_path / "file").write_bytes(text := b"C:\\new\\table \\\\x41\r\n\tend\n")
    assert piped(b"", tiny_gguf("C"), flag, tmp_path / "file", "--grammar", 'root ::= "z"').stdout == text + b"z\n"


@pytest.mark.parametrize("prompt", [["b"], ["-p", "b"]])
def test_a_slow_pipe_is_waited_for(tiny_gguf, prompt):
    command = [*FV, "run", tiny_gguf("C"), *prompt, "-n", "1"]
    with subprocess.Popen(command, **PIPES | {"stdin": subprocess.PIPE}) as process:
        assert b"Waiting" in process.stderr.readline()
        assert process.communicate(b"a", 120)[0].startswith(b"a\n\nb")


@pytest.mark.parametrize(("redirection", "wanted"), [("", "b\n\naz\n"), ("</dev/null", "az\nbz\n")])
def test_the_rest_of_a_file_is_input_too(tiny_gguf, tmp_path, redirection, wanted):
    (tmp_path / "lines").write_text("a\nb\n")
    loop = f'while read line; do "$@" -p "$line" {redirection}; done <lines'
    command = [*FV, "run", tiny_gguf("C"), "--grammar", 'root ::= "z"']
    assert run("sh", "-c", loop, "sh", *command, cwd=tmp_path).stdout == wanted


def test_a_closed_pipe_ends_it(tiny_gguf):
    with subprocess.Popen([*FV, "run", tiny_gguf("C"), *ENDLESS], **PIPES) as process:
        process.stdout.read(20)
        process.stdout.close()
        assert process.wait(120) == -signal.SIGPIPE


def test_ctrl_c_always_ends_it(tools, tiny_gguf):
    for length in range(20, 800, 40):
        with subprocess.Popen([tools / "llama-completion", "-m", tiny_gguf("C"), *ENDLESS], **PIPES) as process:
            try:
                process.stdout.read(length)
                process.send_signal(signal.SIGINT)
                process.communicate(timeout=60)
            finally:
                process.kill()
        assert process.returncode == 130


def test_flags_may_come_first(tiny_gguf):
    wanted = run(*FV, "run", tiny_gguf("C"), "-p", "The", *GREEDY).stdout
    assert run(*FV, "run", *GREEDY, "--top_k", -1, "--no-warmup", tiny_gguf("C"), "The").stdout == wanted
    assert run(*FV, "run", "The", "-m", tiny_gguf("C"), *GREEDY, check=False).stderr.startswith("Error: The does not")
    assert run(*FV, "run", "-m", tiny_gguf("C"), "The", *GREEDY).stdout == wanted


def test_help_and_mistakes(tiny_gguf):
    assert "Piped text" in run(*FV, "run", "-h").stdout
    assert "--temp" in run(*FV, "run", tiny_gguf("C"), "-h").stdout
    assert re.search(r"(?s)Run a model:\s+run .*convert", run(*FV, "--help").stdout)
    for words, message in [(["--tmep", 0], "no flag --tmep"), (["-n"], "needs a value"), (["-f", "absent"], "absent")]:
        assert message in run(*FV, "run", tiny_gguf("C"), *words, check=False).stderr
    assert "Name a model" in run(*FV, "run", "-n", 1, check=False).stderr


def test_an_instruct_model_gets_its_template(instruct):
    by_hand = run(*FV, "run", instruct, "-p", "user says hello", *GREEDY, "-no-cnv").stdout
    answer = by_hand.removeprefix("user says hello").strip()
    assert run(*FV, "run", instruct, "-p", "hello", *GREEDY).stdout.strip() == answer != ""
    assert answer in run(*FV, "run", instruct, "-p", "hello", *GREEDY, "-cnv").stdout
    assert answer in run(*FV, "chat", instruct, "hello", *GREEDY, "--single-turn").stdout


def test_a_named_template_is_that_template(instruct):
    shown = run(*FV, "run", instruct, "hello", "--chat-template", "zephyr", "--display-prompt", "-n", 1).stdout
    assert re.search(r"<\|user\|>\nhello.*\n<\|assistant\|>", shown)
