"""The pinned llama.cpp's own test programs, compiled against our build. None of their source is committed."""

import shutil

from .commands import run

_FOLDERS = ("include", "common", "vendor", "src", "ggml/include", "ggml/src")


def compile_against(tools, source, program, *flags):
    tree, cache = tools.parents[1] / "src", ["ccache"] if shutil.which("ccache") else []
    includes = [f"-I{tree / folder}" for folder in _FOLDERS]
    run(*cache, "c++", "-std=c++17", "-w", *flags, *includes, "-c", source, "-o", f"{program}.o")
    libraries = [f"-l{name}" for name in ("llama-common", "llama", "ggml", "ggml-cpu", "ggml-base")]
    run("c++", *flags, f"{program}.o", f"-L{tools}", f"-Wl,-rpath,{tools}", *libraries, "-pthread", "-o", program)
    return program


def upstream_test(shared, tools, name, *flags):
    source = tools.parents[1] / f"src/tests/{name}.cpp"
    return shared(name, lambda folder: compile_against(tools, source, folder / name, *flags)) / name
