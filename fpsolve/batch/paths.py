"""The files that a case names."""

from typing import Any


def file_keys(case: dict[str, Any]) -> list[tuple[dict[str, Any], str]]:
    """Each table that has a path, with that path's key."""
    domain, values = case.get("domain", {}), case.get("equation", {}).values()
    places = [(each, "mesh") for each in (domain, *domain.get("product", []))]
    places += [(each, "table") for each in values if isinstance(each, dict)]
    return [
        (table, key) for table, key in (*places, (case.get("model", {}), "data")) if key in table
    ]
