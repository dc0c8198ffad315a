from pathlib import Path
from typing import Any

import click

from .common import POSITIVE, Command, json_option, plot_option, print_json, print_table, threads_option

Report = dict[str, Any]

SHAPES = (
    "paper",
    "bitnet",
    "bonsai-1.7b",
    "ternary-bonsai-1.7b",
    "ternary-bonsai-2-2b",
    "qwen3-0.6b",
    "qwen3.5-0.8b",
    "qwen3.5-4b-iq2",
    "qwen3.6-35b-a3b-q4",
    "qwen3.6-35b-a3b-iq4",
    "qwen3.6-35b-a3b-mxfp4",
)


@click.command("bench", cls=Command)
@click.argument("models", metavar="[MODEL]...", nargs=-1)
@threads_option
@click.option("-r", "--rounds", type=POSITIVE, default=3, help="Runs of each model, taken in turn.")
@click.option("--full", is_flag=True, help="Also measure long contexts, a batch of four, and llama-server.")
@click.option(
    "--against",
    "others",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Another build of llama.cpp, which runs the ordinary models as a further column.",
)
@click.option(
    "--only", metavar="NAMES", help="Only decode and these measures, as --json names them, with commas between."
)
@click.option(
    "--draft",
    metavar="MODEL",
    help="A draft model. MODEL then answers in prose, code and editing, without and with it.",
)
@click.option("--patched", is_flag=True, help="Leave out the stock build.")
@click.option("--shape", type=click.Choice(SHAPES), default="paper", help="That of the seeded models.")
@click.option("--kernels", is_flag=True, help="Instead of models, time each kernel beside a plain read.")
@json_option
@plot_option
def command(
    models: tuple[str, ...],
    threads: int | None,
    rounds: int,
    full: bool,
    others: tuple[Path, ...],
    only: str | None,
    draft: str | None,
    patched: bool,
    shape: str,
    kernels: bool,
    as_json: bool,
    plot: Path | None,
) -> None:
    """Compare models' speed, memory and size. Ratios are to the first.

    A model that stock llama.cpp reads runs there and then here, and once more if it has a code index.
    With no MODEL, it compares seeded random ones of the shape that --shape names.
    """
    from ..benchmark.compare import ALL_MEASURES, FULL_MEASURES, MEASURES, TASK_MEASURES, compare
    from ..machine import default_threads

    if kernels and (models or plot):
        raise click.UsageError("--kernels takes no MODEL and draws no plot.")
    if kernels:
        return _time_kernels(threads or default_threads(), as_json)
    if plot:
        from ..plots import check_plot_path

        check_plot_path(plot)
    if draft and len(models) != 1:
        raise click.UsageError("--draft takes one MODEL.")
    short, long = (TASK_MEASURES, ALL_MEASURES) if draft else (MEASURES, FULL_MEASURES)
    keys = only.split(",") if only else list(long if full else short)
    if set(keys) - ALL_MEASURES.keys():
        raise click.UsageError(f"--only takes some of {', '.join(ALL_MEASURES)}.")
    report = compare(models, shape, threads or default_threads(), rounds, keys, not patched, others, draft)
    if as_json:
        print_json(report)
    else:
        _print_report(report)
    if plot:
        _plot(plot, report)


def _time_kernels(threads: int, as_json: bool) -> None:
    from ..benchmark.measures import kernel_rates
    from ..building.build import Build

    rates = kernel_rates(Build().ensure(), threads)
    if as_json:
        return print_json(rates)
    rows = []
    for rate in rates:
        own, limit = rate["gb_per_s"], rate["read_gb_per_s"]
        rows.append(
            [rate["variant"], rate["kernel"], rate["batch"], f"{own:.2f}", f"{limit:.1f}", f"{own / limit:.0%}"]
        )
    print_table(rows, ["variant", "kernel", "batch", "GB/s", "plain read, GB/s", "share"])


def _headings(report: Report) -> dict[str, str]:
    from ..benchmark.compare import ALL_MEASURES

    taken = {key: f"{m.label}, {m.unit}" for key, m in ALL_MEASURES.items() if key in report["models"][0]}
    return taken | {"file_size": "file size, MB"}


def _names(report: Report) -> list[str]:
    paths = [model["model"] for model in report["models"]]
    stems = [Path(path).stem for path in paths]
    names = map(click.format_filename, stems if len(set(stems)) == len(set(paths)) else paths)
    extras = ("".join(f" + {key}" for key in ("index", "draft") if model[key]) for model in report["models"])
    return [name + extra for name, extra in zip(names, extras, strict=True)]


def _setting(report: Report) -> str:
    weights = "; seeded random weights (speed, not quality)" if report["seeded_random_weights"] else ""
    return (
        f"{report['cpu']}, {report['kernel']} kernels, {report['threads']} threads, "
        f"llama.cpp {report['commit'][:7]}{weights}"
    )


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def _two_digits(ratio: float) -> str:
    return f"{ratio:.0f}" if ratio >= 9.95 else f"{ratio:#.2g}"


def _cell(figure: Report | None, with_range: bool) -> str:
    if figure is None:
        return "-"
    low, high = (_two_digits(figure[end]) for end in ("min_ratio", "max_ratio"))
    spread = f", {low}-{high}" if with_range and len(figure["runs"]) > 1 else ""
    return f"{_number(figure['median'])} ({_two_digits(figure['ratio'])}x{spread})"


def _print_report(report: Report) -> None:
    models = report["models"]
    rows = [[key, *(model[key] or "none" for model in models)] for key in ("arm", "type", "build")]
    for key, heading in _headings(report).items():
        rows.append([heading, *(_cell(model[key], with_range=model is not models[0]) for model in models)])
    if models[-1]["draft"]:
        rows.append(
            ["the same text as undrafted", *["-"] * (len(models) - 1), "yes" if models[-1]["same_text"] else "no"]
        )
    shares = ((model["share_of_read_limit"], model["read_gb_per_s"]) for model in models)
    rows.append(
        ["share of read limit", *(f"{share:.0%} of {rate:.0f} GB/s" if share else "-" for share, rate in shares)]
    )
    click.echo(
        f"{_setting(report)}\nMedian of {report['rounds']} alternating runs (ratio to the first, and its range)\n"
    )
    print_table(rows, ["", *_names(report)])


def _plot(path: Path, report: Report) -> None:
    from ..plots import plot_bars

    models = report["models"]
    panels = {
        heading: [(m[key]["median"] if m[key] else 0, _cell(m[key], with_range=False)) for m in models]
        for key, heading in _headings(report).items()
    }
    names = [f"{name} ({model['build']})" for name, model in zip(_names(report), models, strict=True)]
    plot_bars(path, _setting(report), names, [model["arm"] for model in models], panels)
