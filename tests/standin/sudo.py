"""A stand-in `sudo`. It raises no privilege, and runs only the stand-in nvidia-smi beside it."""

import os
import re
import sys

folder = os.path.dirname(sys.argv[0])  # noqa: PTH120  (pathlib would double its time)
assert sys.argv[1] == "-n", "it would have asked for a password"
only_asks = sys.argv[2] == "-l"
program, *arguments = sys.argv[2 + only_asks :]
with open(f"{folder}/sudoers") as sudoers:  # noqa: PTH123
    allowed, _, pattern = sudoers.read().partition("NOPASSWD: ")[2].partition(" ")
if program != allowed or not re.search(pattern, " ".join(arguments)):
    sys.exit("sudo: a password is required")
if not only_asks:
    with open(f"{folder}/log", "a") as log:  # noqa: PTH123
        print(*arguments, file=log)
    os.closerange(3, 256)
    os.execv(f"{folder}/nvidia-smi", ["nvidia-smi", *arguments])
