"""What ingest needs to know about color images: which are auxiliary files, and which an earlier release stored."""

from collections.abc import Collection, Iterable, Mapping

from ...schemas.records import Source
from ..common.paths import resolve_location, split_location
from ..config import ProjectConfig
from ..readers.previews import PreviewFilter
from .options import parse_json


def create_preview_filter(
    config: ProjectConfig, sources: Collection[Source], roots: Iterable[tuple[str, Mapping[str, str]]]
) -> PreviewFilter:
    """Return the filter that keeps the project's masks, tray labels and previews from becoming captures.

    Args:
        config: The project.
        sources: The records of its camera files, whose options may name a mask directory.
        roots: The location and the options of each configured or requested source.
    """
    roots, settings = list(roots), config.settings
    all_options = [options for _, options in roots] + list(map(parse_json, {source.cli_options for source in sources}))
    label_paths = (section.tray.labels for section in (settings, *settings.overrides))
    mask_paths = (path for masks in {source.masks for source in sources} for path in parse_json(masks).values())
    mask_directories = {split_location(path)[0] for path in mask_paths}
    return PreviewFilter(
        sources,
        mask_directories=mask_directories | {options["masks"] for options in all_options if "masks" in options},
        source_directories={root for root, _ in roots},
        label_paths={resolve_location(config.directory, path) for path in label_paths if path},
    )
