"""Every configuration of the two papers, and our best recipes, as plain data."""

import difflib
from typing import Any, NamedTuple


class Preset(NamedTuple):
    """One way to build and train a model.

    Attributes:
        description: What it is, and where it comes from.
        model: `"crn"`, `"table-crn"`, `"r2svm"`, `"linear-svm"` or `"dcn"`.
        num_classes: That of the data set that it was made for.
        options: Arguments of the model's constructor.
        fit: Arguments of `fit`.
        backbone: The network whose features the model takes.
        coder: The `kind` and the arguments of the layer that codes its inputs.
        body: The arguments of a CRN's `convolutional_body`, with the shape of the images that it
            was made for. Its `hidden_units` are among the options. Without it the body is dense.
        relevance_power: A dense CRN's columns are weighted by their relevance to this power.

    Example:

    ```python
    shorter = PRESETS["mnist-radius-1.0"]._replace(fit={"epochs": 5, "batch_size": 256})
    ```
    """

    description: str
    model: str
    num_classes: int
    options: dict[str, Any]
    fit: dict[str, int] = {}  # noqa: RUF012
    backbone: str | None = None
    coder: dict[str, Any] | None = None
    body: dict[str, Any] | None = None
    relevance_power: float = 0.0


WIDTHS = (
    *((8192, 8192), (8192, 4096), (4096, 4096), (4096, 2048)),
    *((2048, 2048), (2048, 1024), (1024, 1024)),
)
C_GRID = tuple(10.0**power for power in range(-4, 5))

_CRN_DATA = {
    "cifar10": ("table 2", 10, "vgg16"),
    "cifar100": ("table 3", 100, "vgg16"),
    "mit67": ("table 4", 67, "vgg16"),
    "mnist": ("table 5", 10, "small-cnn"),
}
_CRN_CLASSIFIERS = {
    "crn": ("CRN", "paper"),
    "urn-svm": ("unconstrained network under an SVM", "unconstrained_svm"),
    "urn-softmax": ("unconstrained network under a softmax", "unconstrained_softmax"),
}

_MANY_CLASSES = {"learning_rate": 3e-3, "C": 100.0}


def _crn_paper(data: str, classifier: str = "crn", remark: str = "", **options: Any) -> Preset:
    (table, classes, backbone), (name, recipe) = _CRN_DATA[data], _CRN_CLASSIFIERS[classifier]
    if classes > 10 and classifier != "urn-softmax":
        # At the paper's rate and C, the summed hinges of that many machines diverge.
        name, options = f"{name}, at a lower rate and a higher C", _MANY_CLASSES | options
    return Preset(
        f"CRN paper, {remark or f'{table}: {name}'}",
        "crn",
        classes,
        {"recipe": recipe, "hidden_units": (2048, 1024), **options},
        # The paper names no batch size.
        {"epochs": 80, "batch_size": 256},
        backbone,
    )


_CRN_PAPER = {
    **{
        f"{classifier}-{data}": _crn_paper(data, classifier)
        for data in _CRN_DATA
        for classifier in _CRN_CLASSIFIERS
    },
    **{
        f"crn-cifar10-{first}-{second}": _crn_paper(
            "cifar10", remark=f"table 1: widths {first} and {second}", hidden_units=(first, second)
        )
        for first, second in WIDTHS
    },
    **{
        # The penalty's curvature is 1 / C, so a higher rate than C diverges.
        f"crn-cifar10-c-{C:g}": _crn_paper(
            "cifar10", remark=f"figure 3: C = {C:g}", C=C, learning_rate=min(1e-2, C)
        )
        for C in C_GRID
    },
    "crn-cifar10-every-step": _crn_paper(
        "cifar10", remark="section 4.4: projection at every step", projection=1
    ),
}


def _patches(codes: int, **options: float) -> dict[str, Any]:
    return {"kind": "PatchCoder", "num_codes": codes, **options}


def _frames(codes: int) -> dict[str, Any]:
    return {"kind": "VectorCoder", "num_codes": codes}


# Settings that are left out are chosen on held-out rows. On the widest features that takes hours,
# so there C is fixed, and for speech the depth too.
_SPEECH = {"C": 0.002, "depth": 5}
_WIDE_DCN = {"hidden_units": 4096, "depth": 4, "C": 0.02, "gain": 0.5}
# Clean strokes need larger patches than photographs do, and hardly any whitening.
_DIGIT_PATCHES = _patches(
    400,
    patch_size=10,
    grid=3,
    contrast_epsilon=3000.0,
    zca_epsilon=5.0,
    threshold=0.75,
    square_root=True,
)
_R2SVM_DATA: dict[str, tuple[str, int, dict, dict]] = {
    "cifar10-50": ("CIFAR-10 with 50 codes", 10, _patches(50), {}),
    "cifar10-1600": ("CIFAR-10 with 1,600 codes", 10, _patches(1600), {"C": 0.002}),
    "mnist": ("MNIST, on our choice of patch codes", 10, _DIGIT_PATCHES, {"C": 0.002}),
    "timit-2000": ("speech frames with 2,000 codes", 183, _frames(2000), _SPEECH),
    "timit-8000": ("speech frames with 8,000 codes", 183, _frames(8000), _SPEECH),
}


def _r2svm_paper(data: str, model: str, remark: str = "", **options: Any) -> Preset:
    description, classes, coder, fixed = _R2SVM_DATA[data]
    own = {
        "r2svm": {"width": 0, **fixed},
        "linear-svm": {"C": None},
        "dcn": _WIDE_DCN if fixed else {},
    }
    description = f"R2SVM paper, {description}: {remark or model}"
    return Preset(description, model, classes, {**own[model], **options}, coder=coder)


_R2SVM_PAPER = {
    **{
        f"{model}-{data}": _r2svm_paper(data, model)
        for data in _R2SVM_DATA
        for model in ("r2svm", "linear-svm", "dcn")
    },
    **{
        f"r2svm-cifar10-50-{mixing}": _r2svm_paper(
            "cifar10-50", "r2svm", f"20 layers, {mixing} mixing", mixing=mixing, depth=20, C=0.1
        )
        for mixing in ("random", "deterministic", "concatenate")
    },
}


def _certified(data: str, radius: float, target: float, epochs: int, **options: Any) -> Preset:
    """The loss's `target` lies beyond the `radius` to certify, since its corner is rounded."""
    return Preset(
        f"Our best dense network for {data} pixels/255, certified at radius {radius}",
        "crn",
        10,
        {
            "hidden_units": (512, 256),
            "radius": target,
            "learning_rate": 7e-3,
            "refresh_every": 3,
            **options,
        },
        {"epochs": epochs, "batch_size": 256},
    )


def _on_features(description: str, backbone: str) -> Preset:
    fit = {"epochs": 10, "batch_size": 256}
    return Preset(
        f"Our CRN for {description}", "crn", 10, {"hidden_units": (512, 256)}, fit, backbone
    )


_OURS = {
    "mnist-radius-0.3": _certified("MNIST", 0.3, 0.62, 50, jitter=0.5),
    "mnist-radius-1.0": _certified("MNIST", 1.0, 1.25, 40, softness=0.16, jitter=0.15),
    "mnist-radius-1.58": _certified("MNIST", 1.58, 1.72, 50, softness=0.13, saturation=2.0),
    "fashion-mnist-radius-0.5": _certified(
        "Fashion-MNIST", 0.5, 0.85, 50, softness=0.2, saturation=0.4, jitter=0.25
    ),
    "fashion-mnist-radius-1.0": _certified(
        "Fashion-MNIST", 1.0, 1.25, 40, softness=0.15, saturation=1.0, jitter=0.25
    ),
    "cifar10-radius-0.14": Preset(
        "Our best convolutional network for CIFAR-10 pixels/255, certified at radius 36/255",
        "crn",
        10,
        {
            "hidden_units": (512, 128),
            "method": "tangent_muon",
            "radius": 0.25,
            "softness": 0.6,
            "learning_rate": 2e-3,
        },
        {"epochs": 450, "batch_size": 500},
        body={
            "image_shape": (32, 32, 3),
            "width": 384,
            "depth": 8,
            "pooling": False,
            "activation": "maxmin",
            "jitter": 1.0,
            "jitter_pixels": 3,
            "mirror": True,
            "lighting": 0.4,
        },
    ),
    "best-mnist": _on_features("MNIST, on the small CNN with shifted images", "small-cnn-shifted"),
    "best-cifar100": _on_features("CIFAR-100, on DINOv2", "dinov2")._replace(num_classes=100),
    "best-cifar10": _on_features("CIFAR-10, on DINOv2 at 140 pixels", "dinov2-140"),
}

PRESETS: dict[str, Preset] = {**_OURS, **_CRN_PAPER, **_R2SVM_PAPER}


def preset_named(name: str) -> Preset:
    if name not in PRESETS:
        close = difflib.get_close_matches(str(name), PRESETS)
        hint = f" The nearest: {', '.join(close)}." if close else ""
        raise ValueError(f"There is no preset {name!r}; `crn zoo` lists them.{hint}")
    return PRESETS[name]
