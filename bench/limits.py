"""How long qmill takes to refuse a file past each limit, and in how much memory."""

import subprocess
import tempfile
from pathlib import Path

from corpus import QMILL
from oversized import cases


def main() -> None:
    print("| File | Seconds | MiB |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for case in cases(Path(folder)):
            # A child of this process would start with its peak of memory.
            timed = ["/usr/bin/time", "-f", "%e %M", QMILL, *case.arguments]
            result = subprocess.run(
                list(map(str, timed)), capture_output=True, text=True, check=False
            )
            seconds, kib = result.stderr.split()[-2:]
            remark = (
                ""
                if case.message in result.stderr
                else f" NOT REFUSED: {result.stderr[:300]}"
            )
            print(f"| {case.name} | {seconds} | {int(kib) >> 10} |{remark}")


if __name__ == "__main__":
    main()
