"""Runs clang-tidy on the sources that have changed since they last passed.

A source counts as unchanged if it, the project headers that it includes and
the configuration are. Results are kept in ~/.cache/qmill/tidy.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "qmill", "tidy")


def fingerprint(command: str) -> str:
    """Hashes a compile command and the project files that it reads."""
    words = shlex.split(command)
    flags = words[1 : words.index("-o")]
    rule = subprocess.run(
        ["g++", *flags, "-MM", words[-1]], capture_output=True, text=True, check=True
    ).stdout
    digest = hashlib.sha256(" ".join(flags).replace(str(ROOT), "").encode())
    for path in [str(ROOT / ".clang-tidy"), *shlex.split(rule.replace("\\\n", ""))[1:]]:
        digest.update(Path(path).read_bytes())
    return digest.hexdigest()


def precompile(build: str) -> Path:
    """Parses the headers that every source shares once, which saves a third."""
    header = Path(build, "common.pch").resolve()
    flags = ["-std=c++20", "-O2", "-DNDEBUG", "-fPIC", "-fpch-instantiate-templates"]
    source = ROOT / "cmake" / "pch.h"
    subprocess.run(
        ["clang++-22", *flags, "-xc++-header", source, "-o", header], check=True
    )
    return header


def main() -> int:
    build, *sources = sys.argv[1:]
    database = json.loads(Path(build, "compile_commands.json").read_text())
    commands = {entry["file"]: entry["command"] for entry in database}
    PASSED.mkdir(parents=True, exist_ok=True)

    header = precompile(build)

    def passes(source: str) -> bool:
        mark = PASSED / fingerprint(commands[str(ROOT / source)])
        if mark.exists():
            return True
        result = subprocess.run(
            [
                "clang-tidy-22",
                "--quiet",
                "--extra-arg=-Wno-unknown-warning-option",
                "--extra-arg=-O2",
                "--extra-arg=-include-pch",
                f"--extra-arg={header}",
                f"-p={build}",
                source,
            ],
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode == 0:
            mark.touch()
        else:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = list(pool.map(passes, sources)).count(False)
    print(f"clang-tidy: {len(sources) - failures} of {len(sources)} files are clean")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
