"""docs/commands.md lists the commands of `speechread --help`, each with its scripts."""

import re
from pathlib import Path

from speechread.cli.commands import SECTIONS

ROOT = Path(__file__).resolve().parent.parent


def read_index_rows():
    """Return the cells of each table row after the header."""
    lines = (ROOT / "docs/commands.md").read_text(encoding="utf-8").splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("| ")][1:]


def test_index_lists_exactly_the_commands_in_help_order():
    expected = []
    for title, modules in SECTIONS.items():
        expected.append(f"**{title}**")
        expected.extend(f"`{name}`" for names in modules.values() for name in names.split())
    assert [row[0] for row in read_index_rows()] == expected


def test_index_lists_each_script_beside_its_command():
    expected = {
        str(script.relative_to(ROOT)): match[1]
        for script in [*ROOT.glob("steps/*.sh"), *ROOT.glob("utils/*.sh")]
        if (match := re.search(r'^exec speechread ([a-z-]+) "\$@"$', script.read_text(encoding="utf-8"), re.MULTILINE))
    }
    actual = {
        script: command.strip("`")
        for command, _purpose, scripts, _page in read_index_rows()
        for script in re.findall(r"`([^`]+)`", scripts)
    }
    assert expected
    assert actual == expected
