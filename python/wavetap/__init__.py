"""wavetap from Python: traces as tables, attaching, and markers."""

from ._attach import Attachment, attach
from ._command import Error, executable
from ._markers import mark, pause, range, resume
from ._trace import Trace, open

__all__ = [
    "Attachment",
    "Error",
    "Trace",
    "attach",
    "executable",
    "mark",
    "open",
    "pause",
    "range",
    "resume",
]
