"""The manual's `sh` and `python` blocks are run, its `console` blocks parsed, and its links followed."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from bioacoustic import cli, load_model, load_recipe

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(cli.app)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(page, language):
    lines = [line for block in blocks(page, language) for line in block.replace("\\\n", " ").splitlines()]
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def having(language):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if blocks(page, language)], ids=lambda p: p.name
    )


@having("sh")
def test_shell_examples_run(page, tmp_path, monkeypatch, no_report):
    monkeypatch.chdir(tmp_path)
    for program, *arguments in commands(page, "sh"):
        assert program == "bioacoustic"
        assert not COMMANDS.main(arguments, standalone_mode=False)


@having("console")
def test_examples_on_the_users_own_files_are_valid_commands(page):
    for words in commands(page, "console"):
        if words[0] != "bioacoustic" or "--plugin" in words:
            continue
        given = COMMANDS.commands[words[1]].make_context(words[1], words[2:]).params
        if words[1] == "fit" and (not given["recipe"].endswith(".yaml") or (ROOT / given["recipe"]).exists()):
            recipe = ROOT / given["recipe"] if given["recipe"].endswith(".yaml") else given["recipe"]
            load_recipe(recipe, given["settings"] or ())


def test_the_python_example_runs(tmp_path, monkeypatch, capsys, no_report):
    monkeypatch.chdir(tmp_path)
    exec(blocks(ROOT / "docs" / "python.md", "python")[0], {})
    assert "sperm_whale_clicks" in capsys.readouterr().out.splitlines()[-1]


@pytest.mark.filterwarnings("ignore:::lightning")
def test_the_guide_to_ones_own_trainer_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks(ROOT / "docs" / "lightning.md", "python")[0], {})
    assert "test_accuracy" in capsys.readouterr().out
    assert "sperm_whale_clicks" in load_model("my_model").classes


def test_the_recipe_example_loads(tmp_path):
    (tmp_path / "mine.yaml").write_text(blocks(ROOT / "docs" / "recipes.md", "yaml")[0], encoding="utf-8")
    assert load_recipe(tmp_path / "mine.yaml").encoder["model"] == "resnet50"


def test_ci_runs_the_readmes_test_command():
    (command,) = [
        line for line in (ROOT / "README.md").read_text("utf-8").splitlines() if "bin/pytest" in line
    ]
    assert command in (ROOT / ".ci" / "run").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert heading in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
