"""The presets that a run chooses between: the user's, or ours for data of this size."""

import numpy as np

from crn_keras.data.encoders.text import are_mostly_scores
from crn_keras.descent.grouping import in_rounds, steps_a_pass
from crn_keras.workflow.folds import MANY_ROWS, Folds
from crn_keras.workflow.image_candidates import are_images, image_network
from crn_keras.workflow.settings import Settings
from crn_keras.workflow.table_candidates import may_suit_plain_networks, table_network
from crn_keras.workflow.table_folds import TABLE_CRN, Encodings
from crn_keras.zoo import PRESETS, Preset

_FEW_ROWS = 5_000
_MANY_FEATURES = 256
_MOST_CURVES = 1024


def candidates(encodings: Encodings) -> list[Preset]:
    """Return the presets to try, the safest first, each overruled by the settings given."""
    settings, table = encodings.settings, encodings.table
    if settings.tolerance:
        # Now, so that an unknown column does not cost the wait.
        encodings.first.encoder.box(settings.tolerance)
    if table and table.final.x.shape[1] <= _MOST_CURVES:
        return [table_network(table, settings)]
    return plain_candidates(settings, encodings.plain)


def rivals_of(preset: Preset, error: float, encodings: Encodings) -> list[Preset]:
    """Return the further presets that a candidate's held-out error calls for."""
    table = encodings.table if preset.model == TABLE_CRN else None
    if table and may_suit_plain_networks(table, error) and encodings.plain.validation:
        return plain_candidates(encodings.settings, encodings.plain)
    return []


def plain_candidates(settings: Settings, folds: Folds) -> list[Preset]:
    """Return the presets that take features as they are, with no curves."""
    if settings.preset:
        presets = [PRESETS[settings.preset]]
    elif settings.model == "crn":
        presets = _dense_networks(folds)
        if are_images(folds.final.x.shape[1:]):
            presets.append(image_network(folds, _radius(settings, folds), settings.epochs))
    else:
        presets = [Preset(settings.model, settings.model, len(folds.class_names), {"C": None})]
    presets = [_overruled(preset, settings, folds) for preset in presets]
    return [preset for place, preset in enumerate(presets) if preset not in presets[:place]]


def _dense_networks(folds: Folds) -> list[Preset]:
    rows, features, classes = folds.rows, folds.final.x[0].size, len(folds.class_names)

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
    if are_mostly_scores(folds.encoder.scores, len(folds.encoder.columns())):
        return [network(0.3, large, max(rows // 12, 400), 0.0)]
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
    if radius := _radius(settings, folds):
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


def _radius(settings: Settings, folds: Folds) -> float | None:
    """Return the user's, or that of a ball around the user's tolerance."""
    if not settings.tolerance or settings.radius is not None:
        return settings.radius
    box, rows = folds.encoder.box(settings.tolerance), folds.final.x[:1000]
    squares = np.square(box.widths(rows.reshape(len(rows), -1))).sum(axis=1)
    return float(np.sqrt(np.median(squares) + 2 * len(box.free))) or None
