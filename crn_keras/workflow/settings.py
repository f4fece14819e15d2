"""What a user can decide about a run."""

from dataclasses import dataclass
from typing import Any

from crn_keras.plumbing import arguments
from crn_keras.tolerance import checked_tolerance
from crn_keras.zoo.presets import preset_named

# Each model, with the settings that apply to it alone.
MODELS = {
    "crn": ("radius", "tolerance", "epochs", "hidden_units"),
    "r2svm": ("C", "depth", "codes"),
    "linear-svm": ("C", "codes"),
    "dcn": ("C", "depth", "codes"),
}
METRICS = ("accuracy", "balanced-accuracy", "f1")
_LARGEST_IMAGE_SIDE = 512


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The settings of a run. Those left at None are chosen from the training data.

    Attributes:
        model: `"crn"`, `"r2svm"`, `"linear-svm"` or `"dcn"`. The default is a CRN.
        preset: A recipe of `crn_keras.zoo`. It names the model; other settings overrule it.
        seed: Fixes the held-out rows, the initial weights and the order of rows.
        radius: The certified radius that a CRN is trained for, in the run's unit. With 0 it is
            trained for accuracy alone.
        tolerance: That which a CRN is trained for and reports on; see `crn_keras.headroom`.
        epochs: Passes of a CRN over the data.
        hidden_units: The widths of a CRN's hidden layers.
        C: Weight of the summed loss.
        depth: Number of layers.
        codes: Size of a codebook to encode the features with first; by patches, for images.
        backbone: A network that turns images into features.
        image_size: The height and width to bring images to, or one side for both.
        categorical: Columns to treat as categories.
        ignore: Columns to leave out.
        use: Columns to keep, though they look like identifiers or are the group or the time.
        group: A column whose rows stay on one side of every split, such as a customer's number.
        time: A column of dates or numbers. Validation and test rows are then the latest.
        metric: What the decision is set for: `"accuracy"`, `"balanced-accuracy"` or `"f1"`. The
            default is accuracy, or F1 where accuracy would ignore the rare classes.
        positive: A class for which the decision is set to reach `recall` or `precision`.
        recall: The share of that class to find.
        precision: The share of the rows given that class that are to be right.

    Example:

    ```python
    settings = Settings(tolerance={"age": 2}, ignore=("id",), metric="f1")
    ```
    """

    model: Any = None
    preset: str | None = None
    seed: int = 0
    radius: float | None = None
    tolerance: Any = None
    epochs: int | None = None
    hidden_units: tuple[int, ...] | None = None
    C: float | None = None
    depth: int | None = None
    codes: int | None = None
    backbone: str | None = None
    image_size: Any = None
    categorical: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    use: tuple[str, ...] = ()
    group: str | None = None
    time: str | None = None
    metric: str | None = None
    positive: str | None = None
    recall: float | None = None
    precision: float | None = None

    def __post_init__(self) -> None:
        preset = preset_named(self.preset) if self.preset else None
        if preset and self.model not in (None, preset.model):
            raise ValueError(f"The preset {self.preset} is a {preset.model}, not a {self.model}.")
        object.__setattr__(self, "model", preset.model if preset else self.model or "crn")
        object.__setattr__(self, "backbone", self.backbone or (preset and preset.backbone))
        own = MODELS[arguments.one_of("model", self.model, MODELS)]
        arguments.integer("seed", self.seed, minimum=0)
        arguments.unused("group", self.group, self.time is not None, "`time`")
        self._check_goal()
        if self.image_size is not None:
            size = arguments.pair("image_size", self.image_size)
            if max(size) > _LARGEST_IMAGE_SIDE:
                raise ValueError(
                    f"`image_size` must be at most {_LARGEST_IMAGE_SIDE}. Received: {max(size)}"
                )
            object.__setattr__(self, "image_size", size)
        for name in sorted({name for names in MODELS.values() for name in names}):
            value = getattr(self, name)
            arguments.unused(name, value, name not in own, f"the model {self.model}")
            if name == "tolerance" and value is not None:
                object.__setattr__(self, name, checked_tolerance(value))
            elif value is not None and (name, value) != ("radius", 0):
                check = arguments.positive if name in ("radius", "C") else arguments.integer
                for part in value if name == "hidden_units" else [value]:
                    check(name, part)

    def _check_goal(self) -> None:
        targets = self.given("recall", "precision")
        if len(targets) != (self.positive is not None):
            raise ValueError(
                "`positive` names a class, and goes with one of `recall` or `precision`."
            )
        for name, share in targets.items():
            arguments.positive(name, share, most=1)
        arguments.unused("metric", self.metric, bool(targets), "`positive`")
        arguments.one_of("metric", self.metric or METRICS[0], METRICS)

    @property
    def of_the_columns(self) -> dict[str, Any]:
        roles = {"it gives the groups": self.group, "it gives the time": self.time}
        ignore = {n: why for why, n in roles.items() if n and not arguments.find_name(n, self.use)}
        ignore |= dict.fromkeys(self.ignore, "as asked")
        return {"categorical": self.categorical, "ignore": ignore, "use": self.use}

    @property
    def of_the_encoder(self) -> dict[str, Any]:
        given = self.of_the_columns | self.given("backbone", "image_size", "seed")
        # Only the convolutional body costs little more on more pixels.
        return given | {"fit_size": self.leaves_body_open}

    @property
    def leaves_body_open(self) -> bool:
        return self.model == "crn" and not (self.preset or self.backbone)

    def given(self, *names: str) -> dict[str, Any]:
        """Return those of the named settings that are not left open."""
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


@dataclass(frozen=True, kw_only=True)
class Search:
    """The settings of a search.

    Attributes:
        trials: The number of trials, counting resumed ones. The default is 20, or no limit if
            `minutes` is given.
        minutes: The time after which no trial starts.
        folds: The number of folds. The default is up to 5 for small sets, and one split for large.
        certified_at: Maximise certified accuracy at this radius, and not clean accuracy.
        workers: The number of processes that run trials.

    Example:

    ```python
    search = Search(trials=50, minutes=10, certified_at=0.5)
    ```
    """

    trials: int | None = None
    minutes: float | None = None
    folds: int | None = None
    certified_at: float | None = None
    workers: int = 1

    def check(self, settings: Settings) -> None:
        arguments.one_of("model", settings.model, ("crn", "r2svm"))
        arguments.unused("preset", settings.preset, True, "a search")
        arguments.unused(
            "certified_at", self.certified_at, settings.model != "crn", "the model r2svm"
        )
        arguments.unused("folds", self.folds, settings.time is not None, "`time`")
        has_goal = settings.metric not in (None, "accuracy") or settings.positive is not None
        arguments.unused("certified_at", self.certified_at, has_goal, "another goal")
        for name, minimum in (("trials", 1), ("folds", 2), ("workers", 1)):
            if getattr(self, name) is not None:
                arguments.integer(name, getattr(self, name), minimum)
        for name in ("minutes", "certified_at"):
            if getattr(self, name) is not None:
                arguments.positive(name, getattr(self, name))
