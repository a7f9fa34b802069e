"""Recipes: find, load, merge and validate."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field

from bioacoustic import console, registry
from bioacoustic.config.call_recipes import USE_PRESENCE, check_task_fits
from bioacoustic.config.migration import upgrade_recipe
from bioacoustic.config.optional_branches import settle_optional_branches
from bioacoustic.config.overrides import (
    Overrides,
    assign,
    check_wandb_names,
    merge,
    parse_overrides,
    parse_yaml,
)
from bioacoustic.config.settings import DataSettings, Section, SplitSettings, TrainSettings, WandbSettings
from bioacoustic.config.validation import SettingError, validate
from bioacoustic.data.readers.sheets import read_text
from bioacoustic.errors import InputError, suggest
from bioacoustic.pipeline.presets import PRESETS, Preset
from bioacoustic.pipeline.specs import AugmentationSpec, ClassifierSpec, EncoderSpec, FrontendSpec, HeadSpec
from bioacoustic.pipeline.specs import check_fit as check_components_fit
from bioacoustic.storage import write_text

MAX_BYTES = 200_000
MAX_INHERITANCE = 16
PIPELINE = ("frontend", "encoder", "head", "classifier")

_PACKAGE = Path(__file__).parents[1]
# The wheel carries the recipes inside the package; a checkout has them beside it.
SHIPPED = next(path for path in (_PACKAGE / "shipped_recipes", _PACKAGE.parent / "recipes") if path.is_dir())
_TRAIN_COMPONENTS = {"loss": "loss", "optimizer": "optimizer", "schedule": "scheduler"}
"""Keys of `train` that hold a component, with its slot."""
_PATHS = (("data", "path"), ("data", "audio"), ("train", "init_from"))
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")


class Recipe(Section):
    """A whole experiment, with every default written out."""

    data: DataSettings = Field(default_factory=DataSettings)
    split: SplitSettings = Field(default_factory=SplitSettings)
    frontend: FrontendSpec
    encoder: EncoderSpec
    head: HeadSpec
    classifier: ClassifierSpec
    augment: list[AugmentationSpec] = Field(default_factory=list)
    train: TrainSettings = Field(default_factory=TrainSettings)
    wandb: WandbSettings = Field(default_factory=WandbSettings)
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0

    @property
    def pipeline(self) -> dict[str, registry.Spec]:
        return {slot: getattr(self, slot) for slot in PIPELINE}

    @property
    def preset_window(self) -> float | None:
        """The seconds of audio that a pretrained encoder takes at once."""
        preset, slow = _preset(self.encoder), self.encoder.get("slow")
        return preset.window / slow if preset and isinstance(slow, float | int) else None

    def to_yaml(self) -> str:
        # Whoever runs a shared recipe again has not asked to upload their audio or model.
        values = self.model_dump(mode="json", exclude={"wandb": {"upload_audio", "upload_model"}})
        return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def load_recipe(recipe: str | Path, overrides: Overrides = ()) -> Recipe:
    """Read a recipe by path or shipped name, apply overrides, and check all that can be without audio."""
    tree = _read_with_parents(find_recipe(recipe), ())
    # Names go first, so that arguments given beside a new name are checked against it.
    given = parse_overrides(overrides)
    for key, value in sorted(given.items(), key=lambda item: not _names_component(*item)):
        if _names_component(key, value) and isinstance(value, str):
            _switch_component(tree, key.removesuffix(".name"), value)
        else:
            assign(tree, key, value)
    sections = {key.partition(".")[0] for key in given}
    if "encoder" in sections and "frontend" not in sections and _preset(tree.get("encoder")):
        _switch_component(tree, "frontend", "waveform")  # A pretrained model has its own spectrogram.
    loaded = _validated(upgrade_recipe(_follow_references(tree, tree, "")))
    train, defaults = loaded.train, TrainSettings()
    for key, slot in _TRAIN_COMPONENTS.items():
        setattr(train, key, _resolved(slot, getattr(defaults, key) | getattr(train, key), f"train.{key}"))
    train.callbacks = [
        _resolved("callback", spec, f"train.callbacks.{place}") for place, spec in enumerate(train.callbacks)
    ]
    if registry.lookup("frontend", loaded.frontend["name"]).cls.removes_level(loaded.frontend):
        loaded.augment = _without_gain(loaded.augment, loaded.frontend["name"])
    settle_optional_branches(loaded.encoder)
    check_task_fits(loaded)
    check_components_fit(loaded.pipeline)
    check_wandb_names(loaded.wandb)
    for section, key in _PATHS:
        if path := getattr(getattr(loaded, section), key):
            setattr(getattr(loaded, section), key, str(Path(path).expanduser().resolve()))
    return loaded


def _validated(tree: dict[str, Any]) -> Recipe:
    try:
        return validate(Recipe, tree)
    except SettingError as error:
        finds_calls = isinstance(tree.get("data"), dict) and tree["data"].get("task") == "calls"
        if finds_calls and error.key.partition(".")[0] in PIPELINE and error.cause.startswith("no such"):
            raise SettingError(error.key, f"{error.cause} {USE_PRESENCE}") from None
        raise


def _preset(encoder: Any) -> Preset | None:
    name = encoder.get("name") if isinstance(encoder, dict) else None
    return PRESETS.get(name) if isinstance(name, str) else None


def _resolved(slot: str, spec: registry.Spec, key: str) -> registry.Spec:
    try:
        return registry.resolve(slot, spec)
    except SettingError as error:
        raise error.within(key) from None


def _without_gain(augment: list[registry.Spec], frontend: str) -> list[registry.Spec]:
    kept = [spec for spec in augment if spec["name"] != "gain"]
    if kept != augment:
        console.note(f"Note: The augmentation 'gain' is left out, because '{frontend}' removes loudness.")
    return kept


def shipped_recipes() -> dict[str, Path]:
    paths = sorted(SHIPPED.rglob("*.yaml"), key=lambda path: (len(path.parts), path))
    return {path.relative_to(SHIPPED).with_suffix("").as_posix(): path for path in paths}


def find_recipe(recipe: str | Path, beside: Path = Path()) -> Path:
    """A file, or else the shipped recipe of that name. A nested one may go by its last part."""
    if (file := beside / Path(recipe).expanduser()).is_file():
        return file
    shipped = shipped_recipes()
    names = {path.stem: path for path in shipped.values()} | shipped
    if str(recipe) not in names:
        hint = suggest(Path(recipe).stem, (path.stem for path in shipped.values()))
        raise InputError(f"'{recipe}' is neither a recipe file nor a shipped recipe. {hint}")
    return names[str(recipe)]


def _read_with_parents(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in children or len(children) > MAX_INHERITANCE:
        raise InputError(f"{path}: `extends` goes in a circle, or more than {MAX_INHERITANCE} recipes deep.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a recipe has at most {MAX_BYTES:,} bytes.")
    tree = parse_yaml(read_text(path), path)
    if not isinstance(tree, dict):
        raise InputError(f"{path}: a recipe is made of sections, such as `frontend:`, not a list.")
    if not tree:
        raise InputError(f"{path} is empty. `bioacoustic recipes crnn` copies out a recipe to start from.")
    tree = upgrade_recipe({section: value for section, value in tree.items() if value is not None})
    for slot in PIPELINE:
        if isinstance(tree.get(slot), str):
            tree[slot] = {"name": tree[slot]}
    for key in _TRAIN_COMPONENTS:
        if isinstance(tree.get("train"), dict) and isinstance(tree["train"].get(key), str):
            tree["train"][key] = {"name": tree["train"][key]}
    for section, key in _PATHS:
        if isinstance(tree.get(section), dict) and isinstance(tree[section].get(key), str | int):
            # YAML reads a folder named 2021 as a number.
            tree[section][key] = str(path.parent / Path(str(tree[section][key])).expanduser())
    if "extends" not in tree:
        return tree
    try:
        parent = find_recipe(str(tree.pop("extends")), beside=path.parent)
    except InputError as error:
        raise InputError(f"{path}: extends: {error}") from None
    return merge(_read_with_parents(parent, (*children, path.resolve())), tree)


def _names_component(key: str, value: Any) -> bool:
    is_name = isinstance(value, str) or (isinstance(value, dict) and "name" in value)
    return is_name and key.removesuffix(".name") in (
        *PIPELINE,
        *(f"train.{key}" for key in _TRAIN_COMPONENTS),
    )


def _switch_component(tree: dict[str, Any], key: str, name: str) -> None:
    """Put another component in a slot, keeping the arguments that it shares with the one before."""
    section, _, slot = key.rpartition(".")
    owner = tree.get(section) if section else tree
    before = owner.get(slot) if isinstance(owner, dict) else None
    before = before if isinstance(before, dict) else {}
    try:
        new, old = (
            registry.lookup(_TRAIN_COMPONENTS.get(slot, slot), each).schema.model_fields
            for each in (name, before.get("name", name))
        )
    except SettingError as error:
        raise error.within(key) from None
    # One name with two defaults means two things: timm's `model` is no model for transformers.
    shared = {
        argument for argument in new.keys() & old.keys() if new[argument].default == old[argument].default
    }
    assign(tree, key, None)  # Or the arguments would be merged with the old ones.
    assign(tree, key, {argument: before[argument] for argument in shared & before.keys()} | {"name": name})


def _follow_references(node: Any, root: dict[str, Any], key: str) -> Any:
    """Resolve `${section.key}`. Resolvers such as `${oc.env:…}` would read the user's secrets."""
    if isinstance(node, dict):
        return {name: _follow_references(value, root, f"{key}.{name}") for name, value in node.items()}
    if isinstance(node, list):
        return [_follow_references(value, root, f"{key}.{index}") for index, value in enumerate(node)]
    if not (isinstance(node, str) and "${" in node):
        return node
    reference = _REFERENCE.fullmatch(node)
    target: Any = root if reference else None
    for part in reference[1].split(".") if reference else ():
        target = target.get(part) if isinstance(target, dict) else None
    if not isinstance(target, str | int | float) or "${" in str(target):
        raise SettingError(key[1:], f"{node} must refer to one plain value in the recipe, as ${{seed}} does.")
    return target


@dataclass(frozen=True)
class RecipeList:
    descriptions: dict[str, str]
    copied_to: Path | None = None

    def show(self) -> None:
        console.show_table(["recipe", "description"], self.descriptions.items())
        if self.copied_to:
            console.say(f"Copied to {self.copied_to}. Edit it, then: bioacoustic fit {self.copied_to}")


def recipes(name: str | None = None, out: str | Path | None = None) -> RecipeList:
    """List the shipped recipes, or copy the one named to `out` (default: NAME.yaml) for editing."""
    if name is None:
        return RecipeList({name: _description(path) for name, path in shipped_recipes().items()})
    source = find_recipe(name, beside=SHIPPED)
    target = Path(out or source.name).expanduser()
    if target.is_dir():
        target /= source.name
    if target.exists():
        raise InputError(f"{target} exists already. Name another file with --out.")
    write_text(target, read_text(source))
    return RecipeList({name: _description(source)}, target)


def _description(path: Path) -> str:
    return read_text(path).partition("\n")[0].removeprefix("# ")
