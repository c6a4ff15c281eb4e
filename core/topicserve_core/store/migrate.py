"""Converts what earlier formats stored, as it is read. The files themselves never change."""

from typing import Any


def upgrade_manifest(fields: dict[str, Any]) -> dict[str, Any]:
    """A manifest's JSON in today's format. `format_version` still says how it was stored."""
    if fields["format_version"] == 1:
        parent = fields.get("parent_version")
        own = {fields["version"]: "a fine-tune" if fields.get("job_id") else ""}
        fields["lineage"] = ({parent: None} if parent else {}) | own
    return fields
