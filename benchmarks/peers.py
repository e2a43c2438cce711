"""Installs the other engines, each in an environment of its own."""

import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

TITLES = {"jcaffe": "jcaffe", "caffe": "Caffe", "opencv": "OpenCV", "torch": "PyTorch", "onnxruntime": "ONNX Runtime"}
TITLES |= {"openvino": "OpenVINO", "ocnn": "ocnn-pytorch", "torch_compiled": "torch.compile"}
ENGINES = tuple(TITLES)  # those that can be installed
TITLES |= {"ssd": "The SSD fork"}

_CAFFE = "caffe=1.0=py36h3167481_210"
_WHEELS = {
    "opencv": ["opencv-python-headless==4.14.0.94"],  # OpenCV 5 reads no Caffe files
    "torch": ["torch==2.13.0", "numpy"],
    "onnxruntime": ["onnxruntime", "onnx"],
    "openvino": ["onnx"],
}


def interpreters(engines: Iterable[str], folder: Path, python: str) -> dict[str, Path]:
    """The Python that runs each engine. One that cannot be installed is named and left out."""
    found = {}
    for engine in engines:
        try:
            found[engine] = Path(sys.executable) if engine == "jcaffe" else _installed(engine, folder / engine, python)
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"{TITLES[engine]} is left out, as it cannot be installed: {error}\n")
    return found


def _installed(engine: str, home: Path, python: str) -> Path:
    if engine == "torch_compiled":
        return _installed("torch", home.with_name("torch"), python)
    interpreter, finished = home / "bin" / "python", home / "installed"
    if engine == "ocnn":  # it shares PyTorch's environment
        interpreter = _installed("torch", home.with_name("torch"), python)
        finished = home.with_name("torch") / "installed-ocnn"
    if not finished.exists():
        print(f"Installing {TITLES[engine]} in {finished.parent}", file=sys.stderr)
        if engine == "caffe":
            _install_caffe(home)
        elif engine == "ocnn":
            _run(interpreter, "-m", "pip", "install", "--quiet", "--no-deps", "ocnn==2.3.3", "packaging", "tqdm")
        else:
            _run(python, "-m", "venv", home)
            _run(interpreter, "-m", "pip", "install", "--quiet", *_WHEELS[engine])
        if engine == "openvino":  # without its telemetry
            _run(interpreter, "-m", "pip", "install", "--quiet", "--no-deps", "openvino")
        finished.touch()
    return interpreter


def _install_caffe(home: Path) -> None:
    _run("micromamba", "create", "--yes", "--quiet", "--prefix", home, "--channel", "conda-forge", _CAFFE)
    for part in ("core", "highgui", "imgcodecs", "imgproc"):  # it was linked with 4.2, but comes with 4.5
        link = home / "lib" / f"libopencv_{part}.so.4.2"
        link.unlink(missing_ok=True)
        link.symlink_to(f"libopencv_{part}.so.4.5")


def _run(*command: str | Path) -> None:
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
