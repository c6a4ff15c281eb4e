"""topicserve models"""

from cyclopts import App

from topicserve_cli.commands.worker import JobsUrlOption
from topicserve_cli.display import err, format_score, out, print_version, table
from topicserve_cli.options import DEFAULT_STORE, ModelArgument, StoreOption
from topicserve_core.errors import NotFound, NotReady
from topicserve_core.store import prune as pruning
from topicserve_core.store.references import Reference
from topicserve_core.store.store import Store, Switch

app = App(name="models", help="List, show, promote, roll back, prune and delete models.")


@app.command(name="list")
def list_models(name: str | None = None, /, *, store: StoreOption = DEFAULT_STORE) -> None:
    """List the versions of every model, or of one."""
    models = Store(store)
    rows = table("version", "alias", "created (UTC)", "kind", "topics", "documents", "accuracy")
    found = {name: models.existing_aliases(name)} if name else models.models()
    for model, aliases in found.items():
        if aliases.live is None:
            err.print(f"Warning: {model}'s aliases are damaged. See `models list {model}`.")
        for version in models.versions(model):
            alias = {aliases.candidate: "candidate", aliases.live: "live"}.get(version, "")
            try:
                manifest = models.manifest(f"{model}@{version}")
            except (NotFound, NotReady):  # Just pruned, or damaged.
                rows.add_row(f"{model}@{version}", alias, "unreadable")
                continue
            rows.add_row(
                manifest.reference,
                alias,
                f"{manifest.created:%Y-%m-%d %H:%M}",
                manifest.kind,
                str(len(manifest.topics)),
                f"{manifest.document_count:,}",
                format_score(manifest.scores, "accuracy"),
            )
    out.print(rows if rows.row_count else f"There are no models in {store}.")


@app.command
def show(
    model: ModelArgument, /, *, store: StoreOption = DEFAULT_STORE, json: bool = False
) -> None:
    """Show a version's topics and scores.

    Parameters
    ----------
    json
        Print its whole manifest.
    """
    manifest = Store(store).manifest(model)
    if json:
        print(manifest.model_dump_json(indent=2))
    else:
        print_version(manifest)


@app.command
def promote(model: str, /, *, store: StoreOption = DEFAULT_STORE) -> None:
    """Make a version live. Running servers switch to it within seconds.

    Parameters
    ----------
    model
        news@3, or news for its candidate, which is refused if it lacks edits of the live version.
    """
    models = Store(store)
    manifest = models.promotable(model)
    lossless = not Reference.parse(model).is_numbered
    _print_switch(manifest.model, models.promote(manifest, lossless=lossless))


@app.command
def rollback(name: str, /, *, store: StoreOption = DEFAULT_STORE) -> None:
    """Make the version that was live before live again. Repeat to go further back."""
    _print_switch(name, Store(store).rollback(name))


@app.command
def prune(
    name: str,
    /,
    *,
    store: StoreOption = DEFAULT_STORE,
    keep: int = pruning.DEFAULT_KEEP,
    jobs_url: JobsUrlOption = None,
) -> None:
    """Delete a model's old versions, and whatever else holds removed documents and authors.

    Parameters
    ----------
    keep
        How many of the newest versions to keep. The live version and those that unfinished jobs
        need always stay. So does the candidate, unless it has something that was since removed.
    """
    _print_deleted(pruning.prune(Store(store), name, keep=keep, jobs_url=jobs_url))


@app.command
def delete(
    model: str, /, *, store: StoreOption = DEFAULT_STORE, jobs_url: JobsUrlOption = None
) -> None:
    """Delete a model, or one version of it. This cannot be undone.

    Parameters
    ----------
    model
        news, for all of its versions and jobs; or news@3 or news@candidate, unless it is live.
    """
    _print_deleted(pruning.delete(Store(store), model, jobs_url=jobs_url))


def _print_switch(name: str, switch: Switch) -> None:
    out.print(f"{name}@{switch.live} is live. {switch.dropped.describe(name)}".rstrip())


def _print_deleted(deleted: pruning.Deleted) -> None:
    def named(versions: list[int]) -> str:
        return ", ".join(f"{deleted.model}@{version}" for version in versions)

    out.print(f"Deleted {named(deleted.versions) or 'no version'}.")
    details = {
        "Files deleted": deleted.file_count,
        "Jobs cancelled": ", ".join(deleted.cancelled_jobs),
        "Jobs whose details were erased": deleted.job_count,
        "Also deleted": deleted.interrupted_training and "an interrupted training's checkpoint",
        "Removed documents or authors are still in": named(deleted.stale_versions),
    }
    for label, value in details.items():
        if value:
            out.print(f"{label}: {value}")
