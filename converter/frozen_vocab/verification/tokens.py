"""Compares how llama.cpp and the reference split text, frame a chat and end it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..building.build import Build
from ..errors import first_line, listed
from ..reference.tokenizer import ReferenceTokenizer
from ..runtime.probe import Probe
from ..runtime.server import serving

_TEXTS = (
    "The river's level rose by 1,204.5 mm; nobody knew why!",
    " A leading space,  two inner ones and a trailing one ",
    "def area(r):\n\treturn 3.14 * r ** 2\r\n\n    # done",
    "Über die Brücke läuft ein Kätzchen. ¿Dónde está?",
    "Река течёт к морю. Το ποτάμι κυλά.",
    "النهر يجري إلى البحر. नदी बहती है।",
    "川は海へ流れる。河水流向大海。강은 흐른다.",
    "Rain 🌧️ and a family 👨‍👩‍👧",
)
_AROUND_A_TOKEN = ("{0}Start", "one{0}two", "one {0} two{0}{0}\nthree")
_MOST_ADDED_TOKENS = 200  # half from each end
_CHAT = [
    {"role": "user", "content": "Where does the river go?"},
    {"role": "assistant", "content": "To the sea."},
    {"role": "user", "content": "And then?"},
]


@dataclass
class TokenCheck:
    """Faults make the two disagree. Remarks are differences that no GGUF could remove."""

    reference: ReferenceTokenizer
    probe: Probe
    faults: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def prompt(self, text: str, encode: Callable[[str], list[int]] | None = None) -> list[int]:
        """The reference's ids, without an EOS that it appends."""
        encode = encode or self.reference.encode
        ids, around_nothing = encode(text), encode("")
        appends = bool(around_nothing) and encode("a")[-1] == around_nothing[-1]
        return ids[:-1] if appends else ids

    def check_splitting(self, text: str) -> None:
        differing: list[str] = []
        overruled: list[str] = []
        for sample in (text, *_TEXTS, *self._added_token_texts()):
            found, as_saved = self.probe.encode(sample, as_prompt=True).tolist(), self.reference.encode_as_saved
            if found != (wanted := self.prompt(sample)):
                is_as_saved = as_saved is not None and found == self.prompt(sample, as_saved)
                (overruled if is_as_saved else differing).append(_difference(sample, found, wanted))
        if differing:
            self.faults.append(f"The GGUF splits text differently from the source's tokenizer: {listed(differing, 2)}.")
        if overruled:
            self.remarks.append(
                f"The GGUF splits text as tokenizer.json says, and transformers' class does not: {overruled[0]}."
            )

    def check_ends(self, declared: set[int], is_own: bool) -> None:
        eos, stops = self.probe.ends()
        wanted = self.reference.eos
        if is_own and wanted is not None and wanted < self.probe.vocabulary_size and eos != wanted:
            self.faults.append(f"The GGUF's EOS is token {eos}, and the source's is {wanted}.")
        if missed := sorted(i for i in declared - stops if 0 <= i < self.probe.vocabulary_size):
            self.faults.append(f"The source stops generating at tokens {missed}, and the GGUF does not.")
        # With no end declared, the GGUF takes a likely one.
        if false := sorted(stops - declared - self.reference.special - (set() if declared else {eos})):
            self.faults.append(f"The GGUF stops generating at tokens {false}, which are ordinary in the source.")

    def check_chat(self, model: Path) -> None:
        if self.reference.chat is None:
            return
        try:
            wanted = self.reference.chat(_CHAT)
        except Exception as error:  # a template may raise anything
            self.remarks.append(f"The chat template was not checked: it fails in transformers ({first_line(error)}).")
            return
        with serving(Build().ensure("llama-server"), model, ["-c", 256, "-np", 1, "--no-warmup"]) as server:
            answer = server.request("/apply-template", {"messages": _CHAT})
        found = self.probe.encode(answer.get("prompt", ""), as_prompt=True).tolist()
        if found == self.prompt("") + wanted != wanted:
            self.remarks.append("llama.cpp starts a chat with BOS, as it does any prompt; the chat template has none.")
        elif found != wanted:
            chat = _difference(answer.get("prompt", str(answer)), found, wanted)
            self.faults.append(f"The GGUF frames a chat differently from the source's template: {chat}.")

    def _added_token_texts(self) -> Iterator[str]:
        added = [text for i, text in sorted(self.reference.added.items()) if i < self.probe.vocabulary_size]
        for token in dict.fromkeys(added[: _MOST_ADDED_TOKENS // 2] + added[-_MOST_ADDED_TOKENS // 2 :]):
            yield from (pattern.format(token) for pattern in _AROUND_A_TOKEN)


def _difference(text: str, found: list[int], wanted: list[int]) -> str:
    at = next((i for i, (a, b) in enumerate(zip(found, wanted, strict=False)) if a != b), min(len(found), len(wanted)))
    return f"token {at} on in {text[:40]!r} is {found[at : at + 4]}, not {wanted[at : at + 4]}"
