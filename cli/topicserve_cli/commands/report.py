"""topicserve report"""

from pathlib import Path

from topicserve_cli.display import err, progress_bar
from topicserve_cli.options import DEFAULT_STORE, DeviceOption, ModelArgument, StoreOption
from topicserve_core.io.output import check_output, whole_file
from topicserve_core.store.store import Store
from topicserve_core.system.startup import keep_torch_out


def report(
    model: ModelArgument,
    /,
    *,
    store: StoreOption = DEFAULT_STORE,
    output: Path = Path("report.html"),
    include_text: bool = False,
    device: DeviceOption = "auto",
) -> None:
    """Write one HTML page that shows what a model learned, and works offline.

    Parameters
    ----------
    output
        The file to write, or - for standard output.
    include_text
        Show how each typical document starts. Otherwise documents appear only by id, so that the
        report can be passed around.
    """
    keep_torch_out()
    # Imported late, so that --help need not wait for spaCy.
    from topicserve_trainer.report.contents import gather
    from topicserve_trainer.report.page import render

    check_output(output, [])
    models = Store(store)
    with progress_bar() as progress:
        found = gather(models, model, include_text=include_text, device=device, progress=progress)
    page = render(found)
    with whole_file(output) as file:
        file.write(page.encode())
    for warning in found.warnings:
        err.print(f"Warning: {warning}")
    excerpts = " It holds excerpts of documents." if found.has_text else ""
    err.print(f"Wrote the report on {found.manifest.reference} to {output}.{excerpts}")
