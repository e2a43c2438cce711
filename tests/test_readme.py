import re
import shlex
from pathlib import Path

from jcaffe.cli import main

README = Path(__file__).parent.parent / "README.md"


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def test_the_code_and_commands_run_after_the_demo(tmp_path, monkeypatch):
    lines = "".join(blocks("sh")).replace("\\\n", "").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith(("jcaffe ", "cd "))]
    assert blocks("python")
    assert commands
    monkeypatch.chdir(tmp_path)
    assert main(["demo", "-iterations=1"]) == 0
    solver = Path("build/demo/solver.prototxt")
    solver.write_text(re.sub(r"max_iter: \d+", "max_iter: 2", solver.read_text()))

    exec(compile("".join(blocks("python")), "the Python in README.md", "exec"), {})

    for program, *words in commands:
        if program == "cd":
            monkeypatch.chdir(*words)
        else:
            assert main(words) == 0, words
