"""Lets the tests, and the processes that they start, import the build's package."""

import os
import sys

from cli_support import BUILD

sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = str(BUILD / "python")
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
