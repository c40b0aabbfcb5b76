"""`gfnet report`"""

from argparse import Namespace
from pathlib import Path

from gfnet.cli.inputs import check_output, model_and_test_rows
from gfnet.progress import log


def run(arguments: Namespace) -> None:
    check_output(arguments.output, arguments.data)
    model, corpus = model_and_test_rows(arguments)

    from gfnet.analysis.pages import render
    from gfnet.analysis.report import gather_report

    # A page gets passed on, so it holds names and no paths.
    names = {"model": arguments.model.resolve().name, "data": Path(arguments.data).name}
    encoders = [Path(name).name for name in model.config.encoders]
    arguments.output.write_bytes(
        render("report", **names, encoders=encoders, **gather_report(model, corpus, model.caches))
    )
    log.info("wrote %s", arguments.output)
