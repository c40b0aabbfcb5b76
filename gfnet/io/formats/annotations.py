"""The JSON that labelling tools export: Label Studio's, Prodigy's and spaCy's. Each record gets a plain `label`."""

from collections import Counter, defaultdict
from typing import Any

from gfnet.progress import log

Record = dict[str, Any]

PRODIGY_ANSWERS = ("accept", "reject", "ignore")
SPACY_THRESHOLD = 0.5


def with_plain_labels(source: str, records: list[Record]) -> list[Record]:
    """The records with a field `label`, if a labelling tool wrote them. Any others come back as they are.

    Args:
        source: Names the file in the log.
        records: The file's JSON objects.
    """
    if all(map(_is_label_studio_task, records)):
        return _from_label_studio(source, records)
    if all(map(_is_prodigy_answer, records)):
        return _from_prodigy(source, records)
    if _is_from_spacy(records):
        return [record | {"label": _spacy_label(record)} for record in records]
    return records


def is_exported(records: list[Record]) -> bool:
    """Whether a labelling tool wrote these JSON objects."""
    return all(map(_is_label_studio_task, records)) or all(map(_is_prodigy_answer, records)) or _is_from_spacy(records)


def unwrap_choices(value: Any) -> Any:
    """The list in `{"choices": [...]}`, which is how Label Studio's short exports hold a row's several labels."""
    if isinstance(value, dict) and value.keys() == {"choices"}:
        return value["choices"]
    return value


def _is_from_spacy(records: list[Record]) -> bool:
    has_categories = any(isinstance(record.get("cats"), dict) for record in records)
    return has_categories and not any("label" in record for record in records)


def _spacy_label(record: Record) -> list[str] | None:
    scores = record.get("cats")
    if not isinstance(scores, dict) or not scores:
        return None
    names = []
    for name, score in scores.items():
        if isinstance(score, int | float) and score >= SPACY_THRESHOLD:
            names.append(name)
    return names


def _is_prodigy_answer(record: Record) -> bool:
    if record.get("answer") not in PRODIGY_ANSWERS:
        return False
    return "label" in record or "accept" in record


def _from_prodigy(source: str, records: list[Record]) -> list[Record]:
    """If every question was about one label, the answers are the classes. Otherwise only an accepted label counts."""
    is_yes_or_no = _asks_about_one_label(records)
    labels = []
    for record in records:
        answer = record["answer"]
        if is_yes_or_no and answer != "ignore":
            labels.append(answer)
        elif answer == "accept":
            labels.append(record.get("accept", record.get("label")))
        else:
            labels.append(None)
    unlabelled = labels.count(None)
    if unlabelled:
        log.warning("%s: %d rows were rejected or ignored in Prodigy, and count as unlabelled", source, unlabelled)
    return [record | {"label": label} for record, label in zip(records, labels, strict=True)]


def _asks_about_one_label(records: list[Record]) -> bool:
    if any("accept" in record for record in records):  # a choice among several
        return False
    labels = {str(record["label"]) for record in records}
    return len(labels) == 1


def _is_label_studio_task(record: Record) -> bool:
    return isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)


def _from_label_studio(source: str, tasks: list[Record]) -> list[Record]:
    """Records with a field for each question of the project. With only one question, that is also the `label`."""
    answers_by_task = [_answers_to(task) for task in tasks]
    questions = set[str]().union(*answers_by_task)
    ties = [answers for answers in answers_by_task if None in answers.values()]
    if ties:
        log.warning("%s: the annotations of %d tasks are tied, and those count as unlabelled", source, len(ties))

    records = []
    for task, answers in zip(tasks, answers_by_task, strict=True):
        data = task["data"]
        record = {"id": task.get("id"), "data": data, **answers}
        if "text" in data:
            record["text"] = data["text"]
        if len(questions) == 1:
            (question,) = questions
            record["label"] = answers.get(question)
        records.append(record)
    return records


def _answers_to(task: Record) -> dict[str, list[str] | None]:
    """For each question, the ground truth or else the most frequent answer. A tie gives None."""
    annotations = [each for each in _objects_in(task["annotations"]) if not each.get("was_cancelled")]
    ground_truth = [each for each in annotations if each.get("ground_truth")]
    votes: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for annotation in ground_truth or annotations:
        for result in _objects_in(annotation.get("result")):
            question = str(result.get("from_name"))
            labels = _labels_in(result.get("value"))
            if labels is not None:
                votes[question][labels] += 1
    return {question: _winner(counts) for question, counts in votes.items()}


def _winner(votes: Counter[tuple[str, ...]]) -> list[str] | None:
    most = max(votes.values())
    winners = [labels for labels, count in votes.items() if count == most]
    return list(winners[0]) if len(winners) == 1 else None


def _objects_in(value: Any) -> list[Record]:
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, dict)]


def _labels_in(value: Any) -> tuple[str, ...] | None:
    """The labels of a result that classifies the whole text, and not a span. A path in a taxonomy is one label."""
    if not isinstance(value, dict) or "start" in value:
        return None
    choices = value.get("choices", value.get("taxonomy"))
    if not isinstance(choices, list):
        return None
    labels = []
    for choice in choices:
        path = choice if isinstance(choice, list) else [choice]
        labels.append("/".join(map(str, path)))
    return tuple(sorted(labels))
