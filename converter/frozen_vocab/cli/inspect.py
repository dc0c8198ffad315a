from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .common import Command, json_option, megabytes, print_json, print_table

if TYPE_CHECKING:
    from ..formats.index_file import IndexInfo


@click.command("inspect", cls=Command)
@click.argument("model")
@click.option("--tensors", is_flag=True, help="List every tensor.")
@json_option
def command(model: str, tensors: bool, as_json: bool) -> None:
    """Say which kernels, index and draft a GGUF gets, and describe it.

    MODEL is named as for `fv run`, or is an index.
    """
    from ..formats import index_file
    from ..inspection import inspect, inspect_index, part_of

    if index_file.is_index(Path(model)):
        index = inspect_index(Path(model))
        return print_json(asdict(index)) if as_json else _print_facts(_index_facts(index))
    info = inspect(model)
    if as_json:
        return print_json(asdict(info))
    facts = {
        "name": info.name,
        "licence": info.license,
        "source": info.source_url,
        "family": info.family,
        "body": info.body,
        "arm": info.arm,
        "architecture": info.architecture,
        "format version": info.format_version,
        "vocabulary": f"{info.vocabulary_size:,} tokens ({info.vocabulary})",
        "code bits": info.code_bits,
        "donor": info.donor,
        "width": info.width,
        "layers": info.layers,
        "context": info.context,
    }
    facts |= _runtime_facts(info.runtime) if info.runtime else {"kernels": f"not known: {info.no_runtime}"}
    if info.freezing_saving is not None:
        saved = f"{megabytes(info.freezing_saving)}, or {info.freezing_saving / info.size:.0%} of the file"
        facts["freezing saves"] = saved if info.freezing_saving else "nothing"
    _print_facts(facts | (_index_facts(info.index) if info.index else {}))
    click.echo()
    parts = [
        (part, ", ".join(sorted({t.type for t in info.tensors if part_of(t.name) == part})), size)
        for part, size in info.parts.items()
    ]
    rows = [(*row, megabytes(size), f"{size:,}") for *row, size in [*parts, ("total", "", info.size)]]
    print_table(rows, ["part", "types", "size", "bytes"])
    if tensors:
        click.echo()
        rows = [(t.name, t.type, " x ".join(map(str, t.shape)), f"{t.size:,}") for t in info.tensors]
        print_table(rows, ["tensor", "type", "shape", "bytes"])


def _runtime_facts(report: Mapping[str, Any]) -> dict[str, Any]:
    weights, index, draft = report["weights"], report["index"], report["draft"]
    left = [f"{name} ({found['reason']})" for name, found in weights.items() if found["reason"]]
    return {
        "instruction set": report["kernels"],
        "tuned kernels": ", ".join(name for name, found in weights.items() if not found["reason"]) or None,
        "ggml's kernels": ", ".join(left) or None,
        "drafts": draft["kinds"] or f"none: {draft['reason']}",
        "an index saves": _saving(index["saving"]),
        "index": f"none: {index['reason']}" if index["reason"] else "in the file",
    }


def _saving(share: float | None) -> str | None:
    if not share:
        return None if share is None else "nothing"
    return f"{share:.0%} of what a token reads, for up to {1 / (1 - share):.2f}x the decoding speed"


def _index_facts(index: "IndexInfo") -> dict[str, object]:
    return {
        "index": f"{click.format_filename(index.path)}, {megabytes(index.size)}",
        "index version": index.format_version,
        "index bits": index.code_bits,
        "index agreement": None
        if index.mean_kl is None
        else f"{index.same_top_token:.1%} of top tokens, mean KL {index.mean_kl:.4f} nats",
        "index fits": "yes" if index.fits else f"no: {index.problem}",
    }


def _print_facts(facts: Mapping[str, object]) -> None:
    print_table([fact for fact in facts.items() if fact[1] is not None])
