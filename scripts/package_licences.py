"""Gathers the licences of what a wheel holds, from the conda or Debian packages that it came from."""

import json
import re
import shutil
import subprocess
from importlib.metadata import distribution
from pathlib import Path

# A file of each library that may be compiled or linked in, and so is not among the bundled ones.
BUILT_IN = [
    "include/boost/version.hpp",
    "include/fmt/core.h",
    "include/hwy/highway.h",
    "include/nlohmann/json.hpp",
    "include/yaml-cpp/yaml.h",
    "libcudart_static.a",
]


def copy_from_conda(file: str, environments: list[Path], folder: Path) -> str:
    for environment in environments:
        for record in sorted(environment.glob("conda-meta/*.json")):
            package = json.loads(record.read_text())
            if any(f"/{path}".endswith(f"/{file}") for path in package["files"]):
                licences = Path(package["extracted_package_dir"], "info", "licenses")
                shutil.copytree(licences, folder / package["name"], dirs_exist_ok=True)
                # PCRE2's licence file only refers to one among its docs.
                for document in environment.glob(f"share/doc/{package['name']}/LICEN[CS]E*"):
                    shutil.copy(document, folder / package["name"])
                return f"{package['name']} {package['version']}, conda-forge's build {package['build']}"
    raise SystemExit(f"No conda package has {file}. Add its package to scripts/package.sh")


def copy_from_debian(file: str, folder: Path) -> str:
    def query(*words: str) -> str:
        found = subprocess.run(["dpkg-query", *words], stdout=subprocess.PIPE, text=True)
        if found.returncode != 0:
            raise SystemExit(f"The licence of {file} is unknown. Install its package with apt")
        return found.stdout

    name = query("--search", f"*/{file}").partition(":")[0]
    (folder / name).mkdir(exist_ok=True)
    shutil.copy(Path("/usr/share/doc", name, "copyright"), folder / name)
    shutil.copytree("/usr/share/common-licenses", folder / "common-licenses", dirs_exist_ok=True)
    return query("--show", "--showformat=${Package} ${Version}, from the system's apt sources", name)


def copy_from_nanobind(folder: Path) -> str:
    nanobind = distribution("nanobind")
    folder.mkdir()
    (licence,) = (file for file in nanobind.files or [] if file.name == "LICENSE")
    (header,) = (file for file in nanobind.files or [] if file.name == "robin_map.h")
    (folder / "LICENSE").write_text(licence.read_text())
    (folder / "LICENSE.robin_map").write_text("".join(header.read_text().partition("*/")[:2]))
    return "nanobind and its robin_map, from PyPI"


def gather_licences(bundled: Path, environments: list[Path], folder: Path) -> None:
    """With no conda environments, the libraries are the system's."""
    folder.mkdir()
    # auditwheel puts a hash into each name.
    files = [re.sub(r"(-[0-9a-f]{8})+(?=\.)", "", library.name) for library in bundled.iterdir()]
    origins = {
        copy_from_conda(file, environments, folder) if environments else copy_from_debian(file, folder)
        for file in files + BUILT_IN
    }
    origins.add(copy_from_nanobind(folder / "nanobind"))
    heading = "Burnish holds these packages, whose code is unchanged. Their distributors have the source."
    (folder / "README.txt").write_text("\n".join([heading, "", *sorted(origins), ""]))
