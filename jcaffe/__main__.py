import sys

from jcaffe.cli import main

sys.exit(main())
