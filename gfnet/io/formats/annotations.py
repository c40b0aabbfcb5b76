"""The JSON that labelling tools export: Label Studio's, Prodigy's and spaCy's. Each record gets a plain `label`."""

from collections import Counter
from typing import Any

from gfnet.progress import log

Record = dict[str, Any]

PRODIGY_ANSWERS = ("accept", "reject", "ignore")


def with_plain_labels(source: str, records: list[Record]) -> list[Record]:
    """Records from anywhere else come back as they are."""
    if all(isinstance(x.get("data"), dict) and isinstance(x.get("annotations"), list) for x in records):
        return _from_label_studio(source, records)
    if all(x.get("answer") in PRODIGY_ANSWERS and ("label" in x or "accept" in x) for x in records):
        return _from_prodigy(source, records)
    if any(isinstance(x.get("cats"), dict) for x in records) and not any("label" in x for x in records):
        return [record | {"label": _spacy_label(record.get("cats"))} for record in records]
    return records


def chosen(value: Any) -> Any:
    """Label Studio's short exports wrap a row's several labels as `{"choices": [...]}`."""
    return value["choices"] if isinstance(value, dict) and value.keys() == {"choices"} else value


def _spacy_label(cats: Any) -> list[str] | None:
    if not isinstance(cats, dict) or not cats:
        return None
    return [name for name, score in cats.items() if isinstance(score, int | float) and score >= 0.5]


def _from_prodigy(source: str, records: list[Record]) -> list[Record]:
    """If every question was about one label, the answers are the classes. Otherwise only an accepted label counts."""
    asks_yes_or_no = not any("accept" in x for x in records) and len({str(x["label"]) for x in records}) == 1

    def label_of(record: Record) -> Any:
        if asks_yes_or_no:
            return None if record["answer"] == "ignore" else record["answer"]
        return record.get("accept", record.get("label")) if record["answer"] == "accept" else None

    labels = list(map(label_of, records))
    if blank := labels.count(None):
        log.warning("%s: %d rows were rejected or ignored in Prodigy, and count as unlabelled", source, blank)
    return [record | {"label": label} for record, label in zip(records, labels, strict=True)]


def _from_label_studio(source: str, tasks: list[Record]) -> list[Record]:
    """A column for each question of the project. With only one, that is also the `label`."""
    answers = list(map(_answers_to, tasks))
    questions = {question for answer in answers for question in answer}
    if ties := sum(None in answer.values() for answer in answers):
        log.warning("%s: the annotations of %d tasks are tied, and those count as unlabelled", source, ties)
    records = []
    for task, answer in zip(tasks, answers, strict=True):
        record = {"id": task.get("id"), "data": task["data"], **answer}
        if "text" in task["data"]:
            record["text"] = task["data"]["text"]
        if len(questions) == 1:
            record["label"] = next(iter(answer.values()), None)
        records.append(record)
    return records


def _answers_to(task: Record) -> dict[str, list[str] | None]:
    """For each question, the ground truth or else the most frequent answer. A tie gives None."""
    annotations = [x for x in _records_of(task["annotations"]) if not x.get("was_cancelled")]
    votes: dict[str, Counter[tuple[str, ...]]] = {}
    for annotation in [x for x in annotations if x.get("ground_truth")] or annotations:
        for result in _records_of(annotation.get("result")):
            if (labels := _labels_in(result.get("value"))) is not None:
                votes.setdefault(str(result.get("from_name")), Counter())[labels] += 1
    answers: dict[str, list[str] | None] = {}
    for question, counts in votes.items():
        (labels, most), *others = counts.most_common(2)
        answers[question] = None if others and others[0][1] == most else list(labels)
    return answers


def _records_of(value: Any) -> list[Record]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _labels_in(value: Any) -> tuple[str, ...] | None:
    """Of a result that classifies the whole text. A path in a taxonomy is one label."""
    if not isinstance(value, dict) or "start" in value:
        return None
    labels = value.get("choices", value.get("taxonomy"))
    if not isinstance(labels, list):
        return None
    return tuple(sorted("/".join(map(str, x)) if isinstance(x, list) else str(x) for x in labels))
