"""Writes the command's pages in docs/reference: commands.md, keys.md and presets.md.

    python3 scripts/key_tables.py build/burnish

They are made from the program's --help, which is made from the keys' declarations, and from conf/.
tests/python/test_docs.py fails when they are out of date.
"""

import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDER = ROOT / "docs" / "reference"
NOTICE = "<!-- Written by scripts/key_tables.py. Change the declarations, and run it again. -->"
TRAINING = ["sft", "dpo", "kto", "distill", "grpo"]

# For each command that reads a key, its default.
Defaults = dict[str, str]


def help_of(program: list[str], *command: str) -> str:
    # From another folder, so that no conf/ of the user's is laid over the defaults.
    words = [*program, *command, "--help"]
    return subprocess.run(words, cwd=FOLDER.parent, capture_output=True, text=True, check=True).stdout


def entries(text: str, heading: str) -> list[tuple[str, str]]:
    """The indented lines below a heading of --help, each as a term and its description."""
    section = re.split(r"\n(?=\S)", text.split(f"\n{heading}\n")[1])[0]
    lines = [line.strip().partition("  ") for line in section.splitlines() if line]
    return [(term, description.strip()) for term, _, description in lines]


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def page(title: str, *parts: str) -> str:
    return "\n\n".join([f"# {title}", NOTICE, *parts]) + "\n"


def capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def readers(commands: list[str]) -> str:
    if set(TRAINING) <= set(commands):
        commands = ["training", *(command for command in commands if command not in TRAINING)]
    return ", ".join(commands)


def default_cell(defaults: Defaults) -> str:
    """The commonest default, and then the commands that have another."""
    commands_by_value = defaultdict(list)
    for command, value in defaults.items():
        value = re.sub(r"\$\{now:.*", "DATE/TIME", value.replace(f"outputs/{command}/", "outputs/COMMAND/"))
        commands_by_value[value.replace(",", ", ")].append(command)
    usual, *others = sorted(commands_by_value, key=lambda value: -len(commands_by_value[value]))
    return "; ".join(
        [f"`{usual}`", *(f"`{value}` in {readers(commands_by_value[value])}" for value in others)]
    )


def keys_page(program: list[str], commands: list[str]) -> str:
    # A name may mean different things to different commands, and then has a row for each meaning.
    sections: dict[str, dict[tuple[str, str], Defaults]] = defaultdict(lambda: defaultdict(dict))
    for command in commands:
        for setting, meaning in entries(help_of(program, command), "Keys, with their defaults"):
            name, _, default = setting.partition("=")
            if not meaning:
                raise ValueError(f"{name} has no help text. Add one to its declaration")
            sections[name.rpartition(".")[0]][name, meaning][command] = default

    titles = {section: f"`{section}`" if section else "General" for section in sections}
    parts = [
        "Every key that a command reads. [Overrides](../overrides.md) says how to set them, and "
        "`burnish COMMAND --help` lists those of one command. "
        f'Below, "training" stands for {", ".join(f"`{command}`" for command in TRAINING)}.',
        " · ".join(f"[{title}](#{title.strip('`').lower()})" for title in titles.values()),
    ]
    for section, keys in sections.items():
        names = [name for name, _ in keys]
        rows = [
            [f"`{name}`", default_cell(defaults), capitalized(meaning), readers(list(defaults))]
            for (name, meaning), defaults in sorted(keys.items(), key=lambda item: names.index(item[0][0]))
        ]
        parts.append(f"## {titles[section]}")
        if len({row[-1] for row in rows}) == 1:
            parts += [
                f"Read by {rows[0][-1]}.",
                table(["Key", "Default", "Meaning"], [row[:-1] for row in rows]),
            ]
        else:
            parts.append(table(["Key", "Default", "Meaning", "Read by"], rows))
    return page("Keys", *parts)


def commands_page(general_help: str) -> str:
    def listed(heading: str) -> list[list[str]]:
        return [[f"`{term}`", text] for term, text in entries(general_help, heading) if text]

    statuses = general_help.rpartition("Exit status: ")[2].rstrip(".\n").split(", ")
    return page(
        "Commands and flags",
        "```sh\nburnish COMMAND [key=value ...] [flags]\n```",
        "`--help` after a command lists its [keys](keys.md), and `--version` prints the version.",
        table(["Command", "Does"], listed("Commands")),
        table(["Flag", "Does"], listed("Flags")),
        table(["Exit status", "Means"], [status.split(" ", 1) for status in statuses]),
    )


def presets_page() -> str:
    def options(group: str, key: str | None = None) -> list[list[str]]:
        """A row for each file of a group: its name, the value of `key`, and its first comment."""
        rows = []
        for file in sorted((ROOT / "conf" / group).glob("*.yaml")):
            text = file.read_text()
            values = re.findall(rf"^{key}: (\S+)", text, re.MULTILINE) if key else []
            comments = re.findall(r"^# ([^@].*)", text, re.MULTILINE)
            rows.append([f"`{file.stem}`", *values, *comments[:1]])
        return rows

    return page(
        "Presets",
        "## Models",
        "Where the maker's repository is gated, the preset names Unsloth's copy. "
        "The model's licence still applies.\n"
        "[Models](../models.md#what-has-been-run) says which have been run.",
        table(["`model=`", "On the hub"], [row[:2] for row in options("model", "name")]),
        "## Data",
        "The `builtin` sets are generated, and have 400 rows each.",
        table(["`data=`", "Source", "Rows"], options("data", "dataset")),
        "## Experiments for `grpo`",
        table(["`+experiment=`", "Is"], options("experiment")),
    )


def pages(program: list[str]) -> dict[Path, str]:
    general_help = help_of(program)
    commands = [
        name for name, does in entries(general_help, "Commands") if not does.startswith("The same as")
    ]
    return {
        FOLDER / "commands.md": commands_page(general_help),
        FOLDER / "keys.md": keys_page(program, commands),
        FOLDER / "presets.md": presets_page(),
    }


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for path, content in pages([str(Path(sys.argv[1]).resolve())]).items():
        path.write_text(content)
