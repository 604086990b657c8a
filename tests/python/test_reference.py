"""The generated pages, and the count of notebooks' imports."""

import json
import re
import runpy
import sys
from pathlib import Path

from burnish.arguments import Config, Others
from tiny import ROOT, python


def pages():
    return runpy.run_path(ROOT / "scripts/python_reference.py")["pages"]()


def declarations():
    modules = [module for name, module in sys.modules.items() if name.startswith("burnish.")]
    for value in [value for module in modules for value in vars(module).values()]:
        if isinstance(value, type) and issubclass(value, Config):
            yield value._others + Others(used=" ".join([*value().to_dict(), *value._old_names]))
        elif isinstance(value, Others):
            yield value


def test_the_reference_is_current():
    for file, text in pages().items():
        assert file.read_text() == text, "run scripts/python_reference.py"
        assert max(map(len, text.splitlines())) <= 400


def test_the_reference_has_every_argument():
    listed = set(re.findall(r"`([\w*]+)[`=]", "".join(pages().values())))
    names = {name for one in declarations() for name in (*one.used, *one.idle, *one.lacking)}
    assert len(names) > 200 and not names - listed


def test_each_refusal_says_what_is_missing_and_then_what_to_do():
    for one in declarations():
        assert set(one.only) <= set(one.lacking)
        assert not [advice for advice in one.lacking.values() if ". " not in advice]


def test_imports_are_counted_in_code_alone():
    cells = [
        {"cell_type": "markdown", "source": ["from trl import Absent"]},
        {"cell_type": "code", "source": ["!pip install x\n", "from trl import SFTTrainer as T  # , Absent"]},
    ]
    Path("whole.ipynb").write_text(json.dumps({"cells": cells}))
    Path("other.py").write_text("if False: from trl.experimental import (\n  PPOTrainer,\n  DPOConfig,\n)")
    shown = python(ROOT / "scripts/notebook_imports.py", ".").stdout
    assert shown == "other.py: PPOTrainer\n1 of 2 import only names that Burnish has\n"
