"""`gfnet report`: writes one HTML page of scores, mistakes and figures."""

from argparse import Namespace
from pathlib import Path

from gfnet.cli.files import atomic_write, check_output
from gfnet.cli.inputs import model_and_test_rows
from gfnet.progress import log


def run(arguments: Namespace) -> None:
    """Scores the model on the input and writes the page. A page gets passed on, so it holds names and no paths."""
    check_output(arguments.output, arguments.data, arguments.model)
    model, corpus = model_and_test_rows(arguments)

    from gfnet.analysis.pages import render
    from gfnet.analysis.report import gather_report

    contents = gather_report(model, corpus, model.caches)
    page = render(
        "report",
        model=arguments.model.resolve().name,
        data=Path(arguments.data).name,
        encoders=[Path(name).name for name in model.config.encoders],
        **contents,
    )
    with atomic_write(arguments.output) as file:
        file.write(page)
    log.info("wrote %s", arguments.output)
