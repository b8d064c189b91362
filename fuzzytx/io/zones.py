"""Reading of geographic zones from a GeoJSON feature collection."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuzzytx.core.arrays import FloatArray
from fuzzytx.exceptions import UsageError
from fuzzytx.io.atomic import StrPath
from fuzzytx.io.names import find_column
from fuzzytx.io.source import ByteSource
from fuzzytx.messages import format_option, suggest_choice


@dataclass(frozen=True)
class ZoneCollection:
    """A GeoJSON feature collection.

    Attributes:
        document: The parsed JSON.
        keys: Each feature's value of the key property, or None.
        rings: Each feature's closed polygon rings, of shape (point_count, 2).
    """

    document: dict[str, Any]
    keys: list[Any]
    rings: list[list[FloatArray]]


def read_zones(path: StrPath | None, key: str | None, by: str | Sequence[str] | None) -> ZoneCollection | None:
    """Read a GeoJSON file, or return None if `path` is None.

    Args:
        path: The file.
        key: The property that identifies a zone. Default: the one named like the first `by` column.
        by: The columns that identify a series.
    """
    if path is None:
        if key is not None:
            raise UsageError(f"{format_option('zone_key')} requires {format_option('zones')}.")
        return None
    source = ByteSource(path)
    try:
        document = json.load(source.open_seekable(), parse_constant=lambda _name: None)
        feature_properties = [
            {"id": feature.get("id"), **(feature.get("properties") or {})} for feature in document["features"]
        ]
        rings = [_extract_rings(feature.get("geometry")) for feature in document["features"]]
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        raise source.make_error(f"is not a GeoJSON feature collection ({error}).") from error
    if not any(rings):
        raise source.make_error("has no polygons.")
    requested_key = key or (by if isinstance(by, str) else str((by or [""])[0]))
    property_names = list({name: None for properties in feature_properties for name in properties})
    key_property = find_column(requested_key, property_names)
    if key_property is None:
        raise source.make_error(
            f"the zones have no property {requested_key!r}.",
            f"select one with {format_option('zone_key', ...)}: {suggest_choice(requested_key, property_names)}",
        )
    return ZoneCollection(document, [properties.get(key_property) for properties in feature_properties], rings)


def _extract_rings(geometry: dict[str, Any] | None) -> list[FloatArray]:
    """Return the closed rings of a geometry, with exterior rings counterclockwise and holes clockwise."""
    if geometry is None or geometry["type"] not in ("Polygon", "MultiPolygon"):
        return [ring for member in (geometry or {}).get("geometries", []) for ring in _extract_rings(member)]
    rings = []
    for polygon in [geometry["coordinates"]] if geometry["type"] == "Polygon" else geometry["coordinates"]:
        for ring_index, ring in enumerate(polygon):
            points = np.array([point[:2] for point in [*ring, ring[0]]], float)
            # The shoelace formula gives twice the area, positive for a counterclockwise ring.
            signed_area = points[:-1, 0] @ points[1:, 1] - points[1:, 0] @ points[:-1, 1]
            is_exterior = ring_index == 0
            rings.append(points if (signed_area > 0) == is_exterior else points[::-1])
    return rings
