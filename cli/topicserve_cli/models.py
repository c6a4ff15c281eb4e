"""topicserve models"""

from cyclopts import App

from topicserve_cli.display import err, out, print_version, table
from topicserve_cli.options import DEFAULT_STORE, StoreOption
from topicserve_core.errors import NotFound, NotReady
from topicserve_core.store.prune import prune as prune_versions
from topicserve_core.store.store import Store

app = App(name="models", help="List, show, promote, roll back and prune models.")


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
            accuracy = manifest.scores.get("accuracy")
            rows.add_row(
                manifest.reference,
                alias,
                f"{manifest.created:%Y-%m-%d %H:%M}",
                manifest.kind,
                str(len(manifest.topics)),
                f"{manifest.document_count:,}",
                "" if accuracy is None else f"{accuracy:.3f}",
            )
    out.print(rows if rows.row_count else f"There are no models in {store}.")


@app.command
def show(model: str, /, *, store: StoreOption = DEFAULT_STORE, json: bool = False) -> None:
    """Show a version's topics and scores.

    Parameters
    ----------
    model
        news (the live version), news@3 or news@candidate.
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
        news@3, or news for its candidate.
    """
    models = Store(store)
    manifest = models.promotable(model)
    models.promote(manifest)
    out.print(f"{manifest.reference} is live.")


@app.command
def rollback(name: str, /, *, store: StoreOption = DEFAULT_STORE) -> None:
    """Make the version that was live before live again. Repeat to go further back."""
    out.print(f"{name}@{Store(store).rollback(name).live} is live.")


@app.command
def prune(name: str, /, *, store: StoreOption = DEFAULT_STORE, keep: int = 3) -> None:
    """Delete a model's old versions, and the files and documents that only they use.

    Parameters
    ----------
    keep
        How many of the newest versions to keep. The live version, the candidate and any version
        that an unfinished job needs always stay.
    """
    deleted = prune_versions(Store(store), name, keep=keep)
    out.print(f"Deleted {', '.join(f'{name}@{version}' for version in deleted) or 'nothing'}.")
