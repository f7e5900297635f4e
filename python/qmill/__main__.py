"""The qmill command."""

import os
import signal
import sys

from . import PREFIX


def main() -> None:
    # Python ignores it, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(PREFIX / "bin" / "qmill", ["qmill", *sys.argv[1:]])


if __name__ == "__main__":
    main()
