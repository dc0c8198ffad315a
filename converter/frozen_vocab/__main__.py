"""`python -m frozen_vocab` is `fv`, for launchers such as torchrun that want a module."""

from .cli.main import main

main(prog_name="fv")
