import click

from .common import POSITIVE, Command


@click.command("build", cls=Command)
@click.option("--stock", is_flag=True, help="Build the untouched baseline.")
@click.option("-j", "--jobs", type=POSITIVE, help="Compilers to run at once; by default, one for each CPU.")
@click.option("--chat-page", is_flag=True, help="Try again to add the server's chat page, which needs npm.")
def command(stock: bool, jobs: int | None, chat_page: bool) -> None:
    """Build llama.cpp, and print the folder of its tools.

    FV_CACHE moves the cache, and FV_CMAKE_ARGS adds CMake options.
    """
    from ..building.build import Build

    click.echo(Build(stock, own_compiler=True).ensure(jobs=jobs, chat_page=chat_page))
