"""The end of package.sh: adds the licences to each wheel, checks it, and makes the archive of its program."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from package_licences import gather_licences

ROOT = Path(__file__).resolve().parents[1]
MOST_BYTES = 100_000_000  # PyPI's limit


def run_tool(*words: str | Path) -> str:
    return subprocess.check_output([sys.executable, "-m", *words], text=True)


def check_paths(contents: Path) -> None:
    """A library would look there for settings or code, in a folder that may be another user's."""
    below_root = re.compile(rb"(?<![\w.])" + re.escape(bytes(ROOT)) + b"/")
    for file in [contents / "burnish" / "burnish", *contents.rglob("*.so*")]:
        if below_root.search(file.read_bytes()):
            sys.exit(f"{file.relative_to(contents)} names a path below {ROOT}")


def check_size(package: Path) -> None:
    size = package.stat().st_size
    if size > MOST_BYTES:
        sys.exit(f"{package.name} takes {size / 1e6:.1f} MB, and the limit is {MOST_BYTES / 1e6:.0f}")
    print(f"{package.name}: {size / 1e6:.1f} MB")


def write_archive(contents: Path, licences: Path, name: str, folder: Path) -> None:
    """The program finds its libraries as it does in the wheel, in ../burnish.libs."""
    tree = contents.with_name(name)
    shutil.copytree(contents / "burnish.libs", tree / "burnish.libs")
    shutil.copytree(licences, tree / "licenses")
    (tree / "bin").mkdir()
    shutil.copy(contents / "burnish" / "burnish", tree / "bin")
    shutil.copy(ROOT / "README.md", tree)
    archive = folder / f"{name}.tar.gz"
    subprocess.check_call(["tar", "--owner=0", "--group=0", "-czf", archive, "-C", tree.parent, name])


def finish(wheel: Path, platform: str, environments: list[Path], folder: Path) -> None:
    if platform not in wheel.stem.rpartition("-")[2].split("."):
        sys.exit(f"auditwheel did not tag {wheel.name} as {platform}")
    with tempfile.TemporaryDirectory() as scratch:
        run_tool("wheel", "unpack", "--dest", scratch, wheel)
        (contents,) = Path(scratch).iterdir()
        licences = contents / f"{contents.name}.dist-info" / "licenses"
        gather_licences(contents / "burnish.libs", environments, licences / "third-party")
        check_paths(contents)
        run_tool("wheel", "pack", "--dest-dir", folder, contents)
        if not any(folder.glob("*.tar.gz")):  # every wheel has the same program
            write_archive(contents, licences, f"{contents.name}-{platform}", folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", type=Path, help="the folder of auditwheel's wheels")
    parser.add_argument("output", type=Path, help="a folder that appears once every check has passed")
    parser.add_argument("platform", help="the tag that each wheel must have")
    parser.add_argument(
        "environments", type=Path, nargs="*", help="conda's, if the libraries came from there"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as draft:
        for wheel in sorted(arguments.wheels.iterdir()):
            finish(wheel, arguments.platform, arguments.environments, Path(draft))
        for package in sorted(Path(draft).iterdir()):
            check_size(package)
        arguments.output.mkdir()
        for package in Path(draft).iterdir():
            shutil.copy(package, arguments.output)


if __name__ == "__main__":
    main()
