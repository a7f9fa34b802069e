"""Recipes that were stored in format 1, in today's words."""

from typing import Any


def upgrade_recipe(tree: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had `split.holdout` for one split's three shares, and `split.set_aside` for a held-out share."""
    split = tree.get("split")
    if not isinstance(split, dict):
        return tree
    split = dict(split)
    if isinstance(split.get("holdout"), list | tuple):
        split["shares"] = split.pop("holdout")
    if "set_aside" in split:
        split["holdout"] = split.pop("set_aside")
    return tree | {"split": split}
