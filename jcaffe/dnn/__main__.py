"""Implements `python -m jcaffe.dnn SCRIPT`, which runs a script with Caffe support restored in `cv2.dnn`."""

import sys

from jcaffe.dnn import install
from jcaffe.errors import Error
from jcaffe.interop.scripts import run_script

try:
    install()
except Error as error:
    sys.exit(str(error))
run_script("jcaffe.dnn", sys.argv[1:])
