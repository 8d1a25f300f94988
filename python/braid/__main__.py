"""The `braid` command of the wheel, which hands its process over to the native program."""

import os
import signal
import sys
from typing import NoReturn

from braid._program import InstallError, environment, program


def main() -> NoReturn:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        path = program()
        os.execve(path, [str(path), *sys.argv[1:]], environment())
    except (InstallError, OSError) as error:
        print(f"braid: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
