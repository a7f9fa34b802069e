from pathlib import Path

import pytest

from bioacoustic import InputError, components, registry
from bioacoustic.config.catalogue import REGENERATE, reference
from bioacoustic.config.overrides import parse_value

DOCS = Path(__file__).parents[2] / "docs"


def test_the_reference_page_is_current():
    assert (DOCS / "components.md").read_text(encoding="utf-8") == reference(), f"Run: {REGENERATE}"


def test_every_built_in_is_described_and_its_defaults_can_be_typed_as_shown():
    for item in components().listings:
        assert item.description, item.name
        if all(argument.default != "(required)" for argument in item.arguments):
            typed = {argument.name: parse_value("key", argument.default) for argument in item.arguments}
            assert registry.resolve(item.slot, {"name": item.name, **typed}) == registry.resolve(
                item.slot, item.name
            )


@pytest.mark.parametrize(
    ("name", "shown", "left_out"),
    [
        (None, ["log_mel", "built in", "alpha=0.2"], "Ridge regression"),
        ("ridge", ["Ridge regression", "alpha", "number > 0"], "logistic"),
        ("loss", ["focal", "cross_entropy"], "ridge"),
        ("train", ["patience", "optimizer's step size"], "ridge"),
    ],
)
def test_a_name_picks_what_is_shown(name, shown, left_out, capsys):
    components(name).show()
    printed = capsys.readouterr().out
    assert all(text in printed for text in shown) and left_out not in printed


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'ridge'"):
        components("rigde")
