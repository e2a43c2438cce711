"""Runs the fenced code blocks of a Markdown page, in order, in the current folder: `python run_page.py PAGE.md`.

- `python` blocks share this process and one namespace.
- Each `sh` block runs under `bash -e`, and starts in the current folder.
- A `prototxt` block must parse.
- A `text` block must be part of the output of the last block that ran. `...` matches anything, and so does one run of
  white space another.
- A block with a title, such as `title="net.prototxt"`, is checked for syntax and written to that file.

Any other block is an error, so that none can be skipped. This file imports nothing from the checkout, because
`checks/wheel.py` runs it against an installed wheel.
"""

import argparse
import faulthandler
import importlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
import traceback
import types
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

LANGUAGES = ("python", "sh", "prototxt", "text")
OPENING = re.compile(r"(?P<margin>[\s>]*(?:(?:[-*+]|\d+\.) +)?)(?P<fence>`{3,}|~{3,})(?P<info>[^`]*)")


class PageError(Exception):
    """A block is malformed, or does not do what its page says."""


@dataclass(frozen=True)
class Block:
    page: Path
    line: int  # of the opening fence
    language: str
    title: str | None
    code: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def numbered(self):
        """The code after enough blank lines to give it the line numbers that it has in the page."""
        return "\n" * self.line + self.code


def read_blocks(page):
    """Returns a page's fenced blocks, including those inside lists, admonitions and quotations."""
    blocks, lines = [], enumerate(page.read_text(encoding="utf-8").splitlines(), 1)
    for number, line in lines:
        if not (opening := OPENING.fullmatch(line)):
            continue
        language, _, options = opening["info"].strip().partition(" ")
        if language not in LANGUAGES:
            raise PageError(f"{page}:{number}: a block's language is one of {', '.join(LANGUAGES)}, not {language!r}.")
        code = ""
        for _, inside in lines:
            if inside.strip("> \t") == opening["fence"]:
                break
            code += re.sub(rf"^[\s>]{{0,{len(opening['margin'])}}}", "", inside) + "\n"
        else:
            raise PageError(f"{page}:{number}: this block is never closed.")
        title = re.search(r'\btitle="([^"]+)"', options)
        blocks.append(Block(page, number, language, title and title[1], code))
    return blocks


def run_blocks(blocks):
    """Runs the blocks, and prints their output. Raises `PageError` at the first that fails."""
    folder, output = Path.cwd(), ""
    sys.path[0] = str(folder)  # as in an interactive session, a file that the page writes can be imported
    session = sys.modules["__main__"] = types.ModuleType("__main__")
    for block in blocks:
        print(f"--- {block}", flush=True)
        if block.title:
            _check_syntax(block)
            (path := folder / block.title).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(block.code, encoding="utf-8")
        elif block.language == "prototxt":
            _check_syntax(block)
        elif block.language == "text":
            _check_output(block, output)
        else:
            with _captured() as read:
                succeeded = _run_python(block, session) if block.language == "python" else _run_shell(block, folder)
                output = read()
            print(output, end="", flush=True)
            if not succeeded:
                raise PageError(f"{block}: this {block.language} block failed.")


def _run_python(block, session):
    importlib.invalidate_caches()
    try:
        exec(compile(block.numbered, block.page, "exec"), vars(session))
    except (Exception, SystemExit) as error:
        traceback.print_exception(type(error), error, error.__traceback__.tb_next)
        return False
    return True


def _run_shell(block, folder):
    report = shlex.quote('echo "$0:$LINENO: exit status $?" >&2')
    script = f"trap {report} ERR{block.numbered}"
    return subprocess.run(["bash", "-e", "-c", script, block.page], cwd=folder).returncode == 0


def _check_syntax(block):
    if block.language == "python":
        compile(block.numbered, block.page, "exec")
    elif block.language == "sh" and subprocess.run(["bash", "-n", "-c", block.numbered, block.page]).returncode:
        raise PageError(f"{block}: bash cannot parse this block.")
    elif block.language == "prototxt":
        _check_prototxt(block)


def _check_prototxt(block):
    """Accepts a net, a solver, a label map or, if the block is not a whole file, the inside of a layer."""
    import jcaffe
    from jcaffe.formats import schema, text

    kinds = [schema.SolverParameter, schema.LabelMap, *([] if block.title else [schema.LayerParameter])]
    for kind in kinds:
        with suppress(jcaffe.DefinitionError):
            text.parse(block.numbered, kind(), str(block.page))
            return
    try:
        if re.search(r"(?m)^\s*(layers?|input)\b", block.code):
            jcaffe.parse_net(block.numbered)
        else:
            text.parse(block.numbered, schema.SolverParameter(), "<text>")
    except jcaffe.DefinitionError as error:
        reason = str(error).replace("<text>", str(block.page))
        raise PageError(f"{block}: this is not part of a net or of a solver. {reason}") from None


def _check_output(block, output):
    pieces = " ".join(block.code.split()).split("...")
    if not "".join(pieces).strip():
        raise PageError(f"{block}: this text block shows no output.")
    pattern = ".*?".join(re.escape(piece.strip()) for piece in pieces)
    if not re.search(rf"(?<!\S){pattern}(?!\S)", " ".join(output.split())):
        raise PageError(f"{block}: the block before it does not print this text:\n{block.code}")


@contextmanager
def _captured():
    """Sends this process's and its children's stdout and stderr to a file. Yields a function that reads it."""
    with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as file:

        def read():
            sys.stdout.flush()
            sys.stderr.flush()
            file.seek(0)
            return file.read()

        saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        for descriptor in saved:
            os.dup2(file.fileno(), descriptor)
        try:
            yield read
        finally:
            for descriptor, original in saved.items():
                os.dup2(original, descriptor)
                os.close(original)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("page", type=Path)
    parser.add_argument("--lines", type=int, nargs="+", help="run only the blocks that open at these lines")
    arguments = parser.parse_args()
    del sys.argv[1:]
    sys.stdout.reconfigure(line_buffering=True)  # keeps it in order with stderr
    faulthandler.enable(os.dup(2))
    try:
        blocks = read_blocks(arguments.page.absolute())
        run_blocks([block for block in blocks if not arguments.lines or block.line in arguments.lines])
    except PageError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _this_module = sys.modules["__main__"]  # kept alive, as the page's namespace takes its name
    main()
