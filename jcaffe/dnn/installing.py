"""Restores Caffe support in `cv2`. Calls for another framework's model still reach OpenCV."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from jcaffe.dnn.custom import registerLayer, unregisterLayer
from jcaffe.dnn.models import MODELS, is_for_caffe
from jcaffe.dnn.reading import caffe_sources, opencv_dnn, readNet, readNetFromCaffe


def install() -> None:
    """Makes `cv2.dnn`'s readers and models take Caffe's files, and `cv2.dnn_registerLayer` reach their nets.

    Calling it again does nothing. Raises `jcaffe.Error` if OpenCV cannot be imported.
    """
    module = opencv_dnn("Putting Caffe's models back into cv2.dnn")
    if getattr(module, "readNetFromCaffe", None) is readNetFromCaffe:
        return
    cv2, theirs = sys.modules["cv2"], module.readNet

    @functools.wraps(theirs)
    def read_any(*arguments: Any, **named: Any) -> Any:
        return (readNet if caffe_sources(arguments, named) else theirs)(*arguments, **named)

    module.readNet, module.readNetFromCaffe = read_any, readNetFromCaffe
    for model in MODELS:
        if opencvs := getattr(module, model.__name__, None):
            setattr(module, model.__name__, either := _dispatching_class(model, opencvs))
            setattr(cv2, f"dnn_{model.__name__}", either)
    for function in (registerLayer, unregisterLayer):
        name = f"dnn_{function.__name__}"
        setattr(cv2, name, _calling_both(function, getattr(cv2, name, None)))


def _dispatching_class(ours: type, theirs: type) -> type:
    """Returns a subclass of OpenCV's class that, when it is called for a model of Caffe's, gives ours."""

    def new(cls: type, *arguments: Any, **named: Any) -> Any:
        if cls is either and is_for_caffe(arguments, named):
            return ours(*arguments, **named)
        return theirs.__new__(cls)  # type: ignore[call-overload]

    either = type(theirs.__name__, (theirs,), {"__new__": new})
    return either


def _calling_both(ours: Callable[..., None], theirs: Callable[..., None] | None) -> Callable[..., None]:
    def call(*arguments: Any, **named: Any) -> None:
        ours(*arguments, *(named[key] for key in ("type", "class") if key in named))
        if theirs:
            theirs(*arguments, **named)

    return call
