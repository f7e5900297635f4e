"""qmill: a quantizing neural-network compiler for edge accelerators.

>>> model = qmill.compile("model.onnx", calibration=samples)
>>> outputs = model.run(x)
>>> model.export("tflite", "model.tflite")
"""

from pathlib import Path

from . import _core
from ._compile import compile
from ._core import Error
from ._model import Model, load
from ._results import Evaluation, Port, Report, Summary, Timing
from ._session import Session
from ._task import QmillWarning

__version__ = _core.version

#: The installation inside the package. Plugins build with it as CMAKE_PREFIX_PATH.
PREFIX = Path(__file__).parent

__all__ = [
    "PREFIX",
    "Error",
    "Evaluation",
    "Model",
    "Port",
    "QmillWarning",
    "Report",
    "Session",
    "Summary",
    "Timing",
    "compile",
    "load",
]
