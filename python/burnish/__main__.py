"""The `burnish` command: the program that lies beside this file takes the process over."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("burnish"), ["burnish", *sys.argv[1:]])


if __name__ == "__main__":
    main()
