"""`python -m wavetap` is the command, for when its folder is not on the PATH."""

import os
import sys

from ._command import executable

os.execv(executable(), ["wavetap", *sys.argv[1:]])
