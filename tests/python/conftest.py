"""Lets the tests, and the processes that they start, import the build's package."""

import os
import sys

import local_ray
from cli_support import BUILD

sys.path.insert(0, str(BUILD / "python"))
os.environ["PYTHONPATH"] = str(BUILD / "python")
os.environ.update(local_ray.ENVIRONMENT)
