"""Builds the wheel with scikit-build-core, and then has auditwheel put the libraries that it needs into it.

On Debian and Ubuntu, missing libraries are first unpacked below build/, which leaves the system as it is.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build as core

build_sdist = core.build_sdist
get_requires_for_build_sdist = core.get_requires_for_build_sdist
get_requires_for_build_wheel = core.get_requires_for_build_wheel
prepare_metadata_for_build_wheel = core.prepare_metadata_for_build_wheel


def _unpack_missing_packages() -> None:
    script = "set -euo pipefail; source scripts/common.sh; unpack_for_wheel; env -0"
    variables = subprocess.run(["bash", "-c", script], check=True, stdout=subprocess.PIPE).stdout
    os.environb.update(entry.partition(b"=")[::2] for entry in variables.split(b"\0") if entry)


def build_wheel(
    wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None
) -> str:
    if "CMAKE_TOOLCHAIN_FILE" not in os.environ:  # a toolchain brings its own libraries
        _unpack_missing_packages()
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, core.build_wheel(folder, config_settings, metadata_directory))
        repaired = Path(folder, "repaired")
        subprocess.run(
            [sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", repaired, plain], check=True
        )
        (wheel,) = repaired.iterdir()
        Path(wheel_directory, wheel.name).write_bytes(wheel.read_bytes())
        return wheel.name
