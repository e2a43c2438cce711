"""Prints the names in Caffe's Python package. Under Caffe 1.0 it wrote `list_names.txt`.

It leaves out imported libraries, and underscored names other than those of compiled classes and those listed here.
"""

import importlib
import inspect
import sys
import types

MODULES = ["_caffe", "classifier", "coord_map", "detector", "draw", "io", "net_spec", "proto.caffe_pb2", "pycaffe"]
IMPORTED = [
    "Counter",
    "OrderedDict",
    "caffe",
    "division",
    "enum_type_wrapper",
    "izip_longest",
    "np",
    "os",
    "protobuf",
    "pydot",
    "six",
]
UNDERSCORED = ["__version__", "_caffe", "_param_names", "_Net_batch", "_Net_set_input_arrays"]
UNDERSCORED += ["_Net_forward", "_Net_backward", "_Net_forward_all", "_Net_forward_backward_all"]

sys.modules.setdefault("pydotplus", types.ModuleType("pydotplus"))  # only drawing needs it
for path in ["caffe"] + ["caffe." + name for name in MODULES]:
    members = vars(importlib.import_module(path))
    names = sorted(name for name in members if name in UNDERSCORED or (name[0] != "_" and name not in IMPORTED))
    print(path, *names)
    for name in names:
        cls = members[name]
        if inspect.isclass(cls) and cls.__module__ == path and not issubclass(cls, Exception):
            own = [each for each in vars(cls) if each[:2] != "__" and (each[0] != "_" or path == "caffe._caffe")]
            if own:
                print(path + ":" + name, *sorted(own))
