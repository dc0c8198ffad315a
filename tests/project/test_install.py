"""Installed away from the checkout, with the dependencies and the build cache of this environment."""

import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import frozen_vocab
import pytest
from support.commands import fv, run

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_commands_work_from_any_folder(tools, tiny_folder, tmp_path, origin):
    copy = tmp_path / "copy"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).stdout.splitlines():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, copy)
        (package,) = tmp_path.glob("*.whl")
    else:
        for command in (["init"], ["add", "."], ["commit", "-m", "copy"]):
            run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *command, cwd=copy)
        package = f"git+{copy.as_uri()}"

    venv.create(environment := tmp_path / "environment")
    scripts = environment / "bin"
    run(sys.executable, "-m", "pip", "--python", scripts / "python", "install", "--no-deps", package)
    (next(environment.glob("lib/*/site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(copy)

    where = run(scripts / "python", "-c", "import frozen_vocab; print(frozen_vocab.__file__)", cwd=tmp_path).stdout
    assert where.startswith(str(environment))
    run(scripts / "fv-convert", tiny_folder("C") / "model.safetensors", "c.gguf", cwd=tmp_path)
    built = run(scripts / "fv", "build", cwd=tmp_path)
    # Finding the checkout's build up to date shows that the package holds the same patches.
    assert (built.stdout, built.stderr) == (f"{tools}\n", "")
    assert len(run(scripts / "fv", "run", "c.gguf", "-p", "A", "-n", 20, "--ignore-eos", cwd=tmp_path).stdout) > 15


def test_the_public_names_are_the_documented_ones():
    page = (ROOT / "docs" / "python-api.md").read_text()
    for name in frozen_vocab.__all__:
        assert getattr(frozen_vocab, name).__name__ == name
        assert f"`{name}" in page
    assert set(dir(frozen_vocab)) == {*frozen_vocab.__all__, "__version__"}
    assert fv("--version").stdout.split()[-1] == frozen_vocab.__version__
