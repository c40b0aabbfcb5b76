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
from gfnet.config import Kernels, Objective, changed_settings, config_from, nest
from gfnet.data.corpus import Corpus
from gfnet.data.split import make_split
from gfnet.errors import GfnetError
from gfnet.io.arrays import label_name, labels_from, texts_from, typed_labels
from gfnet.model.folder import encoders_to_train_again, load_model, save_model
from gfnet.model.model import Model
from gfnet.progress import showing_logs
from gfnet.training.process_group import join_ranks
from gfnet.training.stages import fit

Folder = str | os.PathLike[str]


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
        self.preset, self.encoders, self.views, self.epochs, self.seed = preset, encoders, views, epochs, seed
        self.class_weight, self.settings, self.verbose = class_weight, settings, verbose
        self.optimize = optimize
        self.device = device
        self.kernels = kernels

    def fit(self, X: Any, y: Any) -> Self:
        """A label of None, NaN or "" marks an unlabelled text. Several labels are lists, or a 0/1 matrix."""
        texts, (labels, label_type) = texts_from(X), labels_from(y)
        if len(texts) != len(labels):
            raise GfnetError(f"there are {len(texts):,} texts but {len(labels):,} labels")
        weights: Any = self.class_weight
        if isinstance(weights, Mapping):
            weights = {label_name(label): weight for label, weight in weights.items()}
        named = {
            name: getattr(self, name)
            for name in ("preset", "encoders", "views", "seed", "optimize", "device", "kernels")
        }
        others = [nest(key, value) for key, value in (self.settings or {}).items()]
        config = config_from({}, named | {"class_weights": weights}, self.epochs, others)
        classes = [str(number) for number in range(np.shape(y)[1])] if label_type == "matrix" else None
        with showing_logs(self.verbose), join_ranks(config) as ranks:
            split = make_split(
                Corpus(texts, labels), config.held_out, config.seed, classes=classes, as_classes=config.as_classes
            )
            return self._hold(replace(fit(config, split, ranks).model, label_type=label_type))

    def predict_proba(self, X: Any) -> np.ndarray:
        """[texts, classes], in the order of `classes_`."""
        return self._model.probabilities(texts_from(X))[:, self._order]

    def predict(self, X: Any) -> np.ndarray:
        """Labels in the form that `fit` was given. If F1 is the aim, they need not be the likeliest."""
        model = self._model
        blocks = model.stream_logits(texts_from(X))
        targets = np.concatenate([model.decision.targets(model.fusion.scores(logits)) for logits in blocks])
        if not model.fusion.multilabel:
            return self.classes_[np.argsort(self._order)[targets]]
        targets = targets[:, self._order]
        if self._model.label_type == "matrix":
            return targets.astype(np.int64)
        return np.fromiter((self.classes_[row > 0].tolist() for row in targets), object, len(targets))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of labelled texts whose labels are all right."""
        truth, predicted = labels_from(y)[0], labels_from(self.predict(X))[0]
        right = [np.nan if label is None else label == guess for label, guess in zip(truth, predicted, strict=True)]
        return float(np.ma.average(np.ma.masked_invalid(np.array(right, float)), weights=sample_weight))

    def transform(self, X: Any, view: str | None = None) -> np.ndarray:
        """float32 [texts, width]: the views' vectors joined, or one view's."""
        return self._model.embed(texts_from(X), view)

    def explain(self, text: str, label: Any = None) -> Explanation:
        """For the class that `predict` gives, unless one is named."""
        return explain(self._model, text, None if label is None else label_name(label))

    def save(self, folder: Folder, *, overwrite: bool = False) -> None:
        save_model(self._model, Path(folder), overwrite=overwrite)

    @classmethod
    def load(cls, folder: Folder, device: torch.device | str | None = None, kernels: Kernels | None = None) -> Self:
        """Opens a folder of `save` or of `gfnet train`, on any device, wherever it was trained.

        The estimator's parameters are those that would train the model again.
        """
        model = load_model(Path(folder), device or "auto", kernels or "auto")
        config = model.config
        apart = {"encoders", "views", "seed", "class_weights", "optimize", "parts", "kernels"}
        estimator = cls(
            encoders=encoders_to_train_again(Path(folder)),
            views=config.views,
            seed=config.seed,
            class_weight=config.class_weights,
            optimize=None if config.optimize == "auto" else config.optimize,
            device=device,
            kernels=kernels,
            settings={key: value for key, value in changed_settings(config).items() if key not in apart},
        )
        return estimator._hold(model)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.one_d_array, tags.input_tags.two_d_array = True, True, False
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _model(self) -> Model:
        check_is_fitted(self)
        return self.model_

    def _hold(self, model: Model) -> Self:
        labels = typed_labels(model.classes, model.label_type)
        self.model_, self._order = model, np.argsort(labels, kind="stable")
        self.classes_ = labels[self._order]
        return self
