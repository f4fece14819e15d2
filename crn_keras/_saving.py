"""Let `keras.saving.load_model` find our classes after a bare `import crn_keras`."""

import importlib
from types import ModuleType
from typing import Any, NamedTuple

PACKAGE = "crn_keras"

SAVED_CLASSES = {
    "constraints": ("Contraction",),
    "data.encoders": ("ArrayEncoder", "ImageEncoder", "TableEncoder"),
    "layers": (
        "ContractiveDense",
        "InputScaling",
        "MaxMin",
        "PatchCoder",
        "RandomFeatures",
        "RecursiveProjection",
        "SVMHead",
        "Standardization",
        "VectorCoder",
    ),
    "losses": ("HardMarginLoss", "RadiusLoss", "SVMLoss", "SoftmaxLoss"),
    "metrics": ("Accuracy", "CertifiedAccuracy"),
    "models": ("CRN", "DCN", "LinearSVM", "R2SVM", "Predictor"),
    "optimizers": ("TangentAdam",),
}


class _NotYetImported(NamedTuple):
    """Holds a class's place in Keras's registry until its module registers the real one."""

    module: str
    name: str

    def from_config(self, config: dict[str, Any]) -> Any:
        module = importlib.import_module(f"{PACKAGE}.{self.module}")
        return getattr(module, self.name).from_config(config)


def announce_classes(keras: ModuleType) -> None:
    """Name every saved class to Keras without importing it.

    This runs as soon as Keras is imported, which may be from the top of one of our own modules.
    """
    registry = keras.saving.get_custom_objects()
    for module, names in SAVED_CLASSES.items():
        for name in names:
            registry.setdefault(f"{PACKAGE}>{name}", _NotYetImported(module, name))
