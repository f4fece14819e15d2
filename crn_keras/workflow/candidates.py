"""The presets that a run chooses between: the user's, or ours for data of this size."""

import math
from typing import Any

import numpy as np

from crn_keras.descent.grouping import GROUPED_STEPS
from crn_keras.workflow.folds import MANY_ROWS, Folds
from crn_keras.workflow.settings import Settings
from crn_keras.workflow.table_folds import TABLE_CRN, Encodings, TableFolds
from crn_keras.zoo import PRESETS, Preset

_FEW_ROWS = 5_000
_MANY_FEATURES = 256
_MOST_CURVES = 1024
TABLE_RADIUS = 0.1
_DEFAULT_ROBUSTNESS, _AIMED_ROBUSTNESS = 0.1, 0.5
# A fit of so many steps is cut into this many, for the curves and the backup.
_ROUNDS = 10


def candidates(encodings: Encodings) -> list[Preset]:
    """Return the presets to try, the safest first, each overruled by the settings given."""
    settings, table = encodings.settings, encodings.table
    if settings.tolerance:
        # Now, so that an unknown column does not cost the wait.
        encodings.first.encoder.box(settings.tolerance)
    presets = [_table_network(table, settings)] if table and _suits_curves(table) else []
    if table is None or not presets or _may_suit_plain_networks(table, settings):
        presets += plain_candidates(settings, encodings.plain)
    return presets


def plain_candidates(settings: Settings, folds: Folds) -> list[Preset]:
    """Return the presets that take features as they are, with no curves."""
    if settings.preset:
        presets = [PRESETS[settings.preset]]
    elif settings.model == "crn":
        presets = _dense_networks(folds.rows, folds.final.x[0].size, len(folds.class_names))
    else:
        presets = [Preset(settings.model, settings.model, len(folds.class_names), {"C": None})]
    presets = [_overruled(preset, settings, folds) for preset in presets]
    return [preset for place, preset in enumerate(presets) if preset not in presets[:place]]


def _suits_curves(table: TableFolds) -> bool:
    return table.final.x.shape[1] <= _MOST_CURVES


def _may_suit_plain_networks(table: TableFolds, settings: Settings) -> bool:
    return False


def _table_network(table: TableFolds, settings: Settings) -> Preset:
    rows = table.rows
    options: dict[str, Any] = {"categories": list(table.encoder.categories)}
    options |= {
        "hidden_units": (32, 32),
        "members": 10,
        "learning_rate": 2e-3,
        "curve_units": 3,
        "knots": 33,
    }
    batch_size = 256 if rows > 2000 else 128 if rows > 500 else 64 if rows > 100 else 16
    steps = int(np.clip(GROUPED_STEPS * (rows // batch_size // GROUPED_STEPS + 1), 32, 96))
    fit = {"batch_size": batch_size, "epochs": 40, "steps_per_epoch": steps, "patience": 5}
    if settings.radius != 0:
        is_aimed = bool(settings.radius or settings.tolerance)
        options["robustness"] = _AIMED_ROBUSTNESS if is_aimed else _DEFAULT_ROBUSTNESS
        options["radius"] = settings.radius if is_aimed else TABLE_RADIUS
        options["tolerance"] = settings.tolerance and table.encoder.box(settings.tolerance)
    if settings.epochs:
        steps = steps_a_pass(rows, batch_size)
        fit |= {"epochs": settings.epochs, "steps_per_epoch": steps, "patience": 0}
    options |= settings.given("hidden_units")
    return Preset("A TableCRN", TABLE_CRN, len(table.class_names), options, fit)


def _dense_networks(rows: int, features: int, classes: int) -> list[Preset]:
    def network(
        radius_share: float,
        hidden_units: tuple[int, ...],
        steps: int,
        relevance_power: float,
        batch_size: int = 256,
        learning_rate: float = 3e-3,
    ) -> Preset:
        options = {
            "radius_share": radius_share,
            "hidden_units": hidden_units,
            "activation": "maxmin",
            "learning_rate": learning_rate,
            # Small sets do not underfit, so they gain nothing from frequent refreshes.
            "refresh_every": None if rows > MANY_ROWS else 10,
        }
        fit = {"batch_size": batch_size, **in_rounds(steps)}
        return Preset("A dense CRN", "crn", classes, options, fit, relevance_power=relevance_power)

    is_wide = features > _MANY_FEATURES
    large = (512, 256) if is_wide else (256, 256)
    if rows > MANY_ROWS:
        steps = max(min(30 * rows // 256, 16_000), 3 * rows // 256)
        return [network(0.2, large, steps, 0.5, learning_rate=5e-3)]
    if rows > _FEW_ROWS:
        close = network(0.15, large, min(rows // 3, 2_000_000 // features + 1000, 6000), 0.25)
        return [close, network(0.3, large, rows // 12, 0.75)]
    small = large if is_wide or classes > 50 else (128, 128)
    smooth = network(0.25, small, 160 + rows // 4, 0.5, batch_size=64)
    close = network(0.07, small, 480 + rows // 4, 0.25, batch_size=64)
    # It can enclose single rows.
    deep = network(0.4, (96,) * 6, min(200 + rows, 1600), 0.0, learning_rate=1e-2)
    return [smooth, close] if is_wide else [smooth, close, deep]


def _overruled(preset: Preset, settings: Settings, folds: Folds) -> Preset:
    options = preset.options | settings.given("hidden_units", "C", "depth")
    fit, coder, power = dict(preset.fit), preset.coder, preset.relevance_power
    if radius := settings.radius or _radius_around_tolerance(settings, folds):
        options["radius"] = radius
        options.pop("radius_share", None)
    # Weighted columns buy accuracy with radius, so a user who names a radius gets none.
    if radius or not folds.final.has_columns:
        power = 0.0
    if settings.epochs:
        fit["epochs"] = settings.epochs
        if "steps_per_epoch" in fit:
            fit["steps_per_epoch"] = steps_a_pass(folds.rows, fit["batch_size"])
    if settings.codes:
        kind = "VectorCoder" if folds.final.x.ndim == 2 else "PatchCoder"
        coder = {"kind": kind, **(coder or {}), "num_codes": settings.codes}
    return preset._replace(options=options, fit=fit, coder=coder, relevance_power=power)


def _radius_around_tolerance(settings: Settings, folds: Folds) -> float | None:
    if not settings.tolerance or settings.radius == 0:
        return None
    box, rows = folds.encoder.box(settings.tolerance), folds.final.x[:1000]
    squares = np.square(box.widths(rows.reshape(len(rows), -1))).sum(axis=1)
    return float(np.sqrt(np.median(squares) + 2 * len(box.free))) or None


def in_rounds(steps: int) -> dict[str, int]:
    """Return the arguments of `fit` for at least this many steps, which fill whole calls."""
    calls = math.ceil(steps / (_ROUNDS * GROUPED_STEPS))
    return {"epochs": _ROUNDS, "steps_per_epoch": calls * GROUPED_STEPS}


def steps_a_pass(rows: int, batch_size: int) -> int:
    """Return the steps of about one pass; of a long one, as many as fill whole calls."""
    steps = math.ceil(rows / batch_size)
    return GROUPED_STEPS * round(steps / GROUPED_STEPS) if steps > 10 * GROUPED_STEPS else steps
