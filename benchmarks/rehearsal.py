"""Lets a machine with no GPU rehearse what runs on one."""

from dataclasses import replace
from typing import Any

from jcaffe.compiler.options import Options

_choose_target = Options.target


def take_gpu_path() -> None:
    """Compiles every net of this process as `platform="gpu"` does. A solver takes no such option."""

    def target(options: Options, *arguments: Any, **others: Any) -> Any:
        return _choose_target(replace(options, platform="gpu"), *arguments, **others)

    Options.target = target
