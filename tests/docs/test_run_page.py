"""Checks that a wrong page fails its test, and that the failure names the line."""

import pytest

from tests.docs import reader, run_page


@pytest.fixture
def run(tmp_path):
    def run(markdown):
        (tmp_path / "page.md").write_text(markdown)
        return reader.run([run_page.__file__, "page.md"], tmp_path, tmp_path)

    return run


def test_a_right_page_passes(run):
    done = run("""
```python title="mine/numbers.py"
SEVEN = 7
```
```python
import sys
from mine.numbers import SEVEN
```
1. In a list:

    ```python
    if SEVEN:
        print("one  two", SEVEN, file=sys.stderr)
    ```

!!! note
    ```text
    one ... 7
    ```

```sh
cd mine
```
> ```sh
> cat mine/numbers.py
> ```
```text
SEVEN = 7
```
```prototxt
layer { name: "relu" type: "ReLU" }
```
```prototxt
transform_param { mirror: true }
```
```prototxt title="solver.prototxt"
base_lr: 0.1
```
""")

    assert done.returncode == 0, done.stdout
    assert done.stdout.count("--- ") == 10


WRONG = {
    "exception": ("```python\nx = 1\n1 / 0\n```", 'page.md", line 3'),
    "early-exit": ("```python\nraise SystemExit(0)\n```", "page.md:1: this python block failed"),
    "indented": ("- Item\n\n    ```python\n    1 / 0\n    ```", 'page.md", line 4'),
    "tildes": ("~~~python\n1 / 0\n~~~", 'page.md", line 2'),
    "shell": ("```sh\ntrue\nfalse\ntrue\n```", "page.md:3: exit status 1"),
    "other-output": ("```sh\necho 1\n```\n```text\n2\n```", "page.md:4: the block before it does not print"),
    "longer-number": ("```sh\necho 0.95\n```\n```text\n0.9\n```", "page.md:4: the block before it does not print"),
    "earlier-output": ("```sh\necho 1\n```\n```sh\ntrue\n```\n```text\n1\n```", "page.md:7: the block before it"),
    "only-dots": ("```sh\necho 1\n```\n```text\n...\n```", "page.md:4: this text block shows no output"),
    "unclosed-brace": ('```prototxt\nlayer { name: "a"\n```', "page.md:1: this is not part of a net"),
    "misspelt-setting": ('```prototxt\nlayer { type: "ReLU" botom: "a" }\n```', "page.md:2: layer"),
    "misspelt-field": ('```prototxt title="s.prototxt"\nbase_lrr: 1\n```', "page.md:2:1"),
    "python-file": ('```python title="a.py"\ndef\n```', 'page.md", line 2'),
    "shell-file": ('```sh title="a.sh"\nif\n```', "page.md:1: bash cannot parse"),
    "no-language": ("```\nanything\n```", "page.md:1: a block's language"),
    "unknown-language": ("```console\n$ ls\n```", "page.md:1: a block's language"),
    "unclosed": ("```python\nx = 1", "page.md:1: this block is never closed"),
}


@pytest.mark.parametrize(("markdown", "message"), WRONG.values(), ids=WRONG)
def test_a_wrong_block_fails_at_its_line(run, markdown, message):
    done = run(markdown)

    assert done.returncode == 1
    assert message in done.stdout
