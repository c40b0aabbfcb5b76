"""The scikit-learn estimator. It only translates: the command line runs the same code."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from gfnet.analysis.explain import Explanation, explain
from gfnet.config import Config, Kernels, Objective, changed_settings, config_from, nest
from gfnet.data.corpus import Corpus
from gfnet.data.split import make_split
from gfnet.errors import GfnetError
from gfnet.io.arrays import label_name, labels_from, texts_from, typed_labels
from gfnet.model.folder import encoders_to_train_again, load_model, save_model
from gfnet.model.model import Model
from gfnet.progress import showing_logs
from gfnet.training.fit import fit
from gfnet.training.process_group import join_ranks

Folder = str | os.PathLike[str]
# The settings that `load` gives as parameters, or that depend on the machine, and so leaves out of `settings`.
NOT_IN_SETTINGS = ("encoders", "views", "seed", "class_weights", "optimize", "kernels", "parts")


class TextClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """Classifies texts, and as a transformer embeds them. A parameter left at None keeps the preset's value.

    Args:
        preset: `fast`, `full`, `deep-fusion` or `cographnet`.
        encoders: Hugging Face names or folders.
        views: those to fuse.
        epochs: of tuning, or else of the graph views.
        seed: of the split and the training.
        class_weight: `"balanced"`, or a weight for some labels.
        optimize: the score that `predict` aims at: `"accuracy"`, `"macro-f1"` or `"micro-f1"`.
        device: a torch device, such as `"cpu"`, `"cuda:1"` or `"mps"`. By default, a GPU if CUDA finds one.
        kernels: `"triton"`, `"numba"` or `"reference"`. By default, the quickest that work on the device.
        settings: any others, nested or as in `{"corpus.heads": 4}`.
        verbose: whether to log progress to standard error.

    Attributes:
        classes_: [classes], the labels in sorted order, of the type that `fit` was given.
        model_: the fitted model.

    Example:
        >>> classifier = TextClassifier(views="lexical")
        >>> classifier = classifier.fit(["good film", "good play", "bad film", "bad play"], [1, 1, 0, 0])
        >>> classifier.predict(["a good book"]).tolist()
        [1]
    """

    model_: Model
    classes_: np.ndarray

    def __init__(
        self,
        preset: str = "fast",
        *,
        encoders: Sequence[Folder] | Folder | None = None,
        views: Sequence[str] | str | None = None,
        epochs: int | None = None,
        seed: int | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        optimize: Objective | None = None,
        device: torch.device | str | None = None,
        kernels: Kernels | None = None,
        settings: Mapping[str, Any] | None = None,
        verbose: bool = False,
    ) -> None:
        self.preset = preset
        self.encoders = encoders
        self.views = views
        self.epochs = epochs
        self.seed = seed
        self.class_weight = class_weight
        self.optimize = optimize
        self.device = device
        self.kernels = kernels
        self.settings = settings
        self.verbose = verbose

    def fit(self, X: Any, y: Any) -> Self:
        """Trains a new model.

        Args:
            X: the texts, as a list, an array or a column of strings.
            y: a label for each text, where None, NaN or "" marks an unlabelled one. For several labels a text, a list
                for each, or a matrix [texts, classes] of 0 and 1.
        """
        texts = texts_from(X)
        labels, label_type = labels_from(y)
        if len(texts) != len(labels):
            raise GfnetError(f"there are {len(texts):,} texts but {len(labels):,} labels")
        config = self._make_config()
        classes = None
        if label_type == "matrix":  # each column is a class, even one that no text has
            _, columns = np.shape(y)
            classes = [str(column) for column in range(columns)]

        corpus = Corpus(texts, labels)
        with showing_logs(self.verbose), join_ranks(config) as ranks:
            split = make_split(corpus, config.held_out, config.seed, classes=classes, as_classes=config.as_classes)
            model = fit(config, split, ranks).model
        self._set_model(replace(model, label_type=label_type))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """[texts, classes]: the probability that each text has each class, in the order of `classes_`."""
        probabilities = self._model.probabilities(texts_from(X))
        return probabilities[:, self._order]

    def predict(self, X: Any) -> np.ndarray:
        """The texts' labels, in the form that `fit` was given. If F1 is the aim, they need not be the likeliest."""
        model = self._model
        batches = [model.decision.targets(scores) for scores in model.stream_scores(texts_from(X))]
        return self._as_callers_labels(np.concatenate(batches))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of labelled texts whose labels are all right, each counted by its `sample_weight` [texts]."""
        truth, _ = labels_from(y)
        predicted, _ = labels_from(self.predict(X))
        is_right = [label == answer for label, answer in zip(truth, predicted, strict=True)]
        is_unlabelled = [label is None for label in truth]
        hits: np.ndarray = np.ma.array(is_right, dtype=float, mask=is_unlabelled)
        return float(np.ma.average(hits, weights=sample_weight))

    def transform(self, X: Any, view: str | None = None) -> np.ndarray:
        """float32 [texts, width]: the views' vectors joined, or those of the one view that is named."""
        return self._model.embed(texts_from(X), view)

    def explain(self, text: str, label: Any = None) -> Explanation:
        """Which words and sentences of a text speak for a label and against it. By default, the predicted label."""
        name = None if label is None else label_name(label)
        return explain(self._model, text, name)

    def save(self, folder: Folder, *, overwrite: bool = False) -> None:
        """Writes a model folder, as `gfnet train` does. It replaces a model that is there only with `overwrite`."""
        save_model(self._model, Path(folder), overwrite=overwrite)

    @classmethod
    def load(cls, folder: Folder, device: torch.device | str | None = None, kernels: Kernels | None = None) -> Self:
        """A fitted estimator, whose parameters are those that would train the model again.

        Args:
            folder: one that `save` or `gfnet train` wrote.
            device: any, wherever the model was trained.
            kernels: as for the constructor.
        """
        model = load_model(Path(folder), device or "auto", kernels or "auto")
        config = model.config
        settings = changed_settings(config)
        for key in NOT_IN_SETTINGS:
            settings.pop(key, None)
        estimator = cls(
            encoders=encoders_to_train_again(Path(folder)),
            views=config.views,
            seed=config.seed,
            class_weight=config.class_weights,
            optimize=None if config.optimize == "auto" else config.optimize,
            device=device,
            kernels=kernels,
            settings=settings,
        )
        estimator._set_model(model)
        return estimator

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _model(self) -> Model:
        check_is_fitted(self)
        return self.model_

    def _make_config(self) -> Config:
        class_weights: Any = self.class_weight
        if isinstance(class_weights, Mapping):
            class_weights = {label_name(label): weight for label, weight in class_weights.items()}
        named = {
            "preset": self.preset,
            "encoders": self.encoders,
            "views": self.views,
            "seed": self.seed,
            "class_weights": class_weights,
            "optimize": self.optimize,
            "device": self.device,
            "kernels": self.kernels,
        }
        settings = self.settings or {}
        others = [nest(key, value) for key, value in settings.items()]
        return config_from({}, named, self.epochs, others)

    def _set_model(self, model: Model) -> None:
        """The model sorts its classes as text, and scikit-learn as values: `classes_[k]` is the model's `_order[k]`."""
        labels = typed_labels(model.classes, model.label_type)
        self.model_ = model
        self._order = np.argsort(labels, kind="stable")
        self.classes_ = labels[self._order]

    def _as_callers_labels(self, targets: np.ndarray) -> np.ndarray:
        """The model's targets as an array of labels, a matrix of 0 and 1, or an array of lists of labels."""
        if not self._model.fusion.multilabel:
            labels = self.classes_[np.argsort(self._order)]  # in the model's order
            return labels[targets]
        matrix = targets[:, self._order]
        if self._model.label_type == "matrix":
            return matrix.astype(np.int64)
        lists = np.empty(len(matrix), object)
        for row, has_class in enumerate(matrix > 0):
            lists[row] = self.classes_[has_class].tolist()
        return lists
