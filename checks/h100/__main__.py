"""Compiles nets for an H100 with no card, and prints estimates of their costs. Nothing is run."""

import argparse
import sys
from pathlib import Path

from checks.h100 import bounds, survey
from checks.h100.cost import HEADING

_SAMPLE = 12  # one recorded case in so many


def main():
    parser = argparse.ArgumentParser("python -m checks.h100", description=__doc__)
    parser.add_argument(
        "paths", nargs="*", type=Path, help="prototxts or folders of cases; by default all that there are"
    )
    parser.add_argument("--precision", choices=("float32", "tf32", "bfloat16"), default="bfloat16")
    parser.add_argument("--bounds", action="store_true", help="hold the bounds, and compile a sample of the cases")
    options = parser.parse_args()
    if not options.bounds:
        return survey.run(options.paths or survey.everything(), options.precision)
    own = [path for path in survey.everything() if path.is_dir() and path.parent.parent.name != "zoo"]
    failures = survey.run(options.paths or own[::_SAMPLE], options.precision)
    print(HEADING)
    return failures + bounds.run()


if __name__ == "__main__":
    sys.exit(1 if main() else 0)
