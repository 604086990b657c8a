"""Counts the notebooks and scripts in a folder that import only names that Burnish has, and lists the rest.

python scripts/notebook_imports.py FOLDER
"""

import json
import re
import sys
from pathlib import Path

import burnish

# Cells may hold shell commands and so not parse. An import in a branch that is switched off counts too.
IMPORT = re.compile(
    r"(?:^|[:;])[ \t]*from (?:unsloth\w*|trl|transformers|peft|vllm)(?:\.[\w.]+)? import (\([^)]*\)|.*)",
    re.MULTILINE,
)


def code_of(file: Path) -> str:
    if file.suffix == ".py":
        return file.read_text()
    cells = json.loads(file.read_bytes())["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


def missing_names(code: str) -> list[str]:
    lists = IMPORT.findall(re.sub("#.*", "", code).replace("\\\n", " "))
    words = (entry.split() for names in lists for entry in names.partition(";")[0].strip("() ").split(","))
    return sorted({own[0] for own in words if own} - {"*", *burnish.__all__})


def main(folder: Path) -> None:
    files = sorted([*folder.glob("*.ipynb"), *folder.glob("*.py")])
    lacking = {file.name: names for file in files if (names := missing_names(code_of(file)))}
    for name, names in lacking.items():
        print(f"{name}: {', '.join(names)}")
    print(f"{len(files) - len(lacking)} of {len(files)} import only names that Burnish has")


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
