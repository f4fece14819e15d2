"""The experiments as plain data."""

from typing import Any, NamedTuple

from crn_keras.zoo.presets import C_GRID, WIDTHS


class Row(NamedTuple):
    """One classifier.

    Attributes:
        label: Its name in the table.
        preset: Its preset. For an RBF SVM, the one whose features it takes.
        published: The published figure in percent, if there is one.
        changes: Options that overrule the preset's, or its `backbone`, `coder` and `epochs`.
        is_rbf: Whether it is scikit-learn's kernel SVM.
        radius: The radius at which its certified accuracy is measured.
        tuned: Which of `learning_rate` and `C` to choose on held-out training rows.
    """

    label: str
    preset: str
    published: float | None = None
    changes: dict[str, Any] = {}  # noqa: RUF012
    is_rbf: bool = False
    radius: float | None = None
    tuned: tuple[str, ...] = ()


class Experiment(NamedTuple):
    """One table.

    Attributes:
        title: Where it is from.
        data: The name of the data set.
        measures: The columns; see `measuring.measure`. Published figures are for the first.
        rows: The classifiers.
        on_validation: Whether to measure on a fifth of the training rows, not on the test rows.
        rows_a_class: If given, each seed trains on its own draw of this many rows a class.
    """

    title: str
    data: str
    measures: tuple[str, ...]
    rows: list[Row]
    on_validation: bool = False
    rows_a_class: int | None = None


class Size(NamedTuple):
    """How much of an experiment to run. The table names every reduction.

    Attributes:
        seeds: Runs of each classifier. Features are computed once.
        train_rows: Use only this many training rows, from the start.
        test_rows: Likewise for the test rows.
        shrink: Divide the widths of a CRN by this.
        epochs: Train a CRN for this many.
        bfloat16: Train networks, and run backbones, in mixed precision.

    Example:

    ```python
    quick = Size(seeds=1, train_rows=5000, shrink=4)
    ```
    """

    seeds: int = 3
    train_rows: int | None = None
    test_rows: int | None = None
    shrink: int = 1
    epochs: int | None = None
    bfloat16: bool = False


def _crn_classifiers(
    data: str, softmax: float, svm: float, crn: float, remark: str = ""
) -> list[Row]:
    return [
        Row("Unconstrained, softmax", f"urn-softmax-{data}", softmax),
        Row(f"Unconstrained, SVM{remark}", f"urn-svm-{data}", svm),
        Row(f"CRN{remark}", f"crn-{data}", crn),
    ]


def _tuned_alike(backbone: str | None, radius: float) -> list[Row]:
    """The paper's three classifiers, and ours, small enough to search on all rows of a data set."""
    network = {"backbone": backbone, "hidden_units": (256, 128), "epochs": 25}
    sgd, svm = network | {"learning_rate": 1e-2}, ("C", "learning_rate")
    rows = [
        Row("Unconstrained, softmax", "urn-softmax-cifar10", None, sgd, tuned=("learning_rate",)),
        Row("Unconstrained, SVM", "urn-svm-cifar10", None, sgd | {"C": 100.0}, tuned=svm),
        Row("CRN", "crn-cifar10", None, sgd | {"C": 100.0}, tuned=svm),
        Row("CRN, our recipe, not tuned", "best-cifar10", None, network),
    ]
    return [row._replace(radius=radius) for row in rows]


def _our_crn(backbone: str) -> Row:
    return Row("CRN, our recipe", "best-cifar10", changes={"backbone": backbone})


# The linear SVM to compare with is the stack's own first layer, on the same scaled features.
_FIRST_LAYER = {"depth": 1}


def _r2svm_classifiers(data: str, *published: float, suffix: str = "") -> list[Row]:
    linear, rbf, r2svm, dcn = published
    return [
        Row(f"Linear SVM{suffix}", f"r2svm-{data}", linear, _FIRST_LAYER),
        Row(f"RBF SVM{suffix}", f"linear-svm-{data}", rbf, is_rbf=True),
        Row(f"R2SVM{suffix}", f"r2svm-{data}", r2svm),
        Row(f"DCN{suffix}", f"dcn-{data}", dcn),
    ]


def _from_few_images(codes: int, *published: float) -> list[Row]:
    """So few rows leave time to choose every setting on held-out ones."""
    rows = _r2svm_classifiers(f"cifar10-{codes}", *published, suffix=f", {codes:,} codes")
    own: list[dict] = [_FIRST_LAYER, {}, {}, {"depth": None, "gain": None, "hidden_units": 1024}]
    return [
        row._replace(changes={"coder": {"square_root": True}, "C": None} | changes)
        for row, changes in zip(rows, own, strict=True)
    ]


def _certified(data: str, published: dict[float, float | None]) -> list[Row]:
    return [
        Row(f"Radius {radius}", f"{data}-radius-{radius}", figure, radius=radius)
        for radius, figure in published.items()
    ]


_ERROR, _ACCURACY, _CERTIFIED = ("error",), ("accuracy",), ("certified accuracy", "accuracy")
_MANY_CLASSES = ", rate 0.003, C = 100"
_TABLE_1 = (9.0, 8.9, 9.1, 9.0, 8.9, 8.8, 9.0)

EXPERIMENTS = {
    "crn-table1": Experiment(
        "CRN table 1: widths, on VGG-16 features of CIFAR-10",
        "cifar10",
        _ERROR,
        [
            Row(f"{first}-{second}", f"crn-cifar10-{first}-{second}", published)
            for (first, second), published in zip(WIDTHS, _TABLE_1, strict=True)
        ],
        on_validation=True,
    ),
    "crn-table2": Experiment(
        "CRN table 2: CIFAR-10 on VGG-16 features",
        "cifar10",
        _ERROR,
        [*_crn_classifiers("cifar10", 10.8, 10.4, 8.8), _our_crn("vgg16")],
    ),
    "crn-table3": Experiment(
        "CRN table 3: CIFAR-100 on VGG-16 features",
        "cifar100",
        _ERROR,
        [
            *_crn_classifiers("cifar100", 35.8, 35.4, 34.4, _MANY_CLASSES),
            _our_crn("vgg16"),
        ],
    ),
    # The paper labels both baselines softmax. They are taken in the order of its other tables.
    "crn-table4": Experiment(
        "CRN table 4: MIT-67 on VGG-16 features",
        "mit67",
        ("mean class accuracy",),
        [
            *_crn_classifiers("mit67", 68.6, 68.5, 70.2, _MANY_CLASSES),
            _our_crn("vgg16"),
        ],
    ),
    "crn-table5": Experiment(
        "CRN table 5: MNIST on a small CNN",
        "mnist",
        _ERROR,
        [
            *_crn_classifiers("mnist", 0.86, 0.83, 0.73),
            _our_crn("small-cnn"),
            Row("CRN, our recipe, CNN trained with shifts", "best-mnist"),
        ],
    ),
    "crn-figure3": Experiment(
        "CRN figure 3: C, on VGG-16 features of CIFAR-10 (the paper finds 1 best)",
        "cifar10",
        _ERROR,
        [Row(f"C = {C:g}", f"crn-cifar10-c-{C:g}") for C in C_GRID],
        on_validation=True,
    ),
    "crn-projection": Experiment(
        "CRN section 4.4: how often to project, on VGG-16 features of CIFAR-10",
        "cifar10",
        _ERROR,
        [Row("Each epoch", "crn-cifar10", 8.8), Row("Each step", "crn-cifar10-every-step", 8.75)],
    ),
    "cifar10-dinov2": Experiment(
        "CIFAR-10 on a newer backbone, beside the CRN paper's best",
        "cifar10",
        _ERROR,
        [
            Row(f"CRN, our recipe, DINOv2 at {side} pixels", "best-cifar10", 8.8, changes)
            for side, changes in ((112, {"backbone": "dinov2-112"}), (140, {}))
        ],
    ),
    "cifar100-dinov2": Experiment(
        "CIFAR-100 on a newer backbone, beside the CRN paper's best",
        "cifar100",
        _ERROR,
        [Row("CRN, our recipe, DINOv2", "best-cifar100", 34.4)],
    ),
    "constraint-cifar10": Experiment(
        "What the constraint does, with all tuned alike: DINOv2 features of CIFAR-10, radius 2",
        "cifar10",
        ("error", "certified accuracy"),
        _tuned_alike("dinov2-140", 2.0),
    ),
    "constraint-mnist": Experiment(
        "What the constraint does, with all tuned alike: MNIST pixels/255, radius 0.5",
        "mnist",
        ("error", "certified accuracy"),
        _tuned_alike(None, 0.5),
    ),
    "r2svm-cifar10-few": Experiment(
        "R2SVM: CIFAR-10 from 25 images a class",
        "cifar10",
        _ACCURACY,
        [
            *_from_few_images(50, 41.3, 42.2, 42.8, 40.7),
            *_from_few_images(1600, 44.1, 41.6, 45.1, 42.7),
        ],
        rows_a_class=25,
    ),
    "r2svm-cifar10-50": Experiment(
        "R2SVM: CIFAR-10 with 50 codes",
        "cifar10",
        _ACCURACY,
        _r2svm_classifiers("cifar10-50", 64.7, 74.4, 69.3, 67.2),
    ),
    "r2svm-cifar10-1600": Experiment(
        "R2SVM: CIFAR-10 with 1,600 codes",
        "cifar10",
        _ACCURACY,
        _r2svm_classifiers("cifar10-1600", 79.5, 79.0, 79.7, 78.1),
    ),
    "r2svm-depth": Experiment(
        "R2SVM: accuracy by depth, and two ablations, on CIFAR-10 with 50 codes",
        "cifar10",
        tuple(f"depth {depth}" for depth in (20, 10, 5, 2, 1)),
        [
            Row("Random projections", "r2svm-cifar10-50-random", 69.3),
            Row("The SVMs' own weights", "r2svm-cifar10-50-deterministic"),
            Row("Scores concatenated", "r2svm-cifar10-50-concatenate"),
        ],
    ),
    "r2svm-mnist": Experiment(
        "R2SVM: MNIST, on our choice of patch codes",
        "mnist",
        _ERROR,
        _r2svm_classifiers("mnist", 1.02, 0.86, 0.71, 0.83),
    ),
    "r2svm-spoken-digits": Experiment(
        "R2SVM: the TIMIT recipe on spoken digits, each frame labelled with its digit",
        "spoken-digits",
        ("accuracy", "recording accuracy"),
        [
            Row("Linear SVM, 2,000 codes", "r2svm-timit-2000", changes=_FIRST_LAYER),
            Row("R2SVM, 2,000 codes", "r2svm-timit-2000"),
            Row("DCN, 2,000 codes", "dcn-timit-2000"),
        ],
    ),
    "r2svm-timit": Experiment(
        "R2SVM: TIMIT phone states, from your own frames",
        "timit",
        _ACCURACY,
        [
            Row("Linear SVM, 2,000 codes", "r2svm-timit-2000", 50.1, _FIRST_LAYER),
            Row("R2SVM, 2,000 codes", "r2svm-timit-2000", 53.5),
            Row("DCN, 2,000 codes", "dcn-timit-2000", 48.5),
            Row("Linear SVM, 8,000 codes", "r2svm-timit-8000", 53.5, _FIRST_LAYER),
            Row("R2SVM, 8,000 codes", "r2svm-timit-8000", 55.1),
        ],
    ),
    "certified-mnist": Experiment(
        "Our certified dense networks on MNIST, beside the best published or peer figure",
        "mnist",
        _CERTIFIED,
        _certified("mnist", {0.3: 95.7, 1.0: 81.0, 1.58: 62.8}),
    ),
    "certified-fashion-mnist": Experiment(
        "Our certified dense networks on Fashion-MNIST, beside the best peer figure",
        "fashion_mnist",
        _CERTIFIED,
        _certified("fashion-mnist", {0.5: 66.5, 1.0: None}),
    ),
}


def experiment_named(name: str) -> Experiment:
    if name not in EXPERIMENTS:
        raise ValueError(f"There is no experiment {name!r}. Choose from: {', '.join(EXPERIMENTS)}")
    return EXPERIMENTS[name]
