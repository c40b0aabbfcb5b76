"""`gfnet report`"""

from argparse import Namespace
from pathlib import Path

from gfnet.cli.files import check_output, replacing
from gfnet.cli.inputs import model_and_test_rows
from gfnet.progress import log


def run(arguments: Namespace) -> None:
    check_output(arguments.output, arguments.data, arguments.model)
    model, corpus = model_and_test_rows(arguments)

    from gfnet.analysis.pages import render
    from gfnet.analysis.report import gather_report

    # A page gets passed on, so it holds names and no paths.
    names = {"model": arguments.model.resolve().name, "data": Path(arguments.data).name}
    encoders = [Path(name).name for name in model.config.encoders]
    page = render("report", **names, encoders=encoders, **gather_report(model, corpus, model.caches))
    with replacing(arguments.output) as file:
        file.write(page)
    log.info("wrote %s", arguments.output)
