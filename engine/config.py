"""What the engine's layers receive of a project: its directory, its settings and its store."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..schemas.errors import SettingsError
from ..schemas.section import SETTINGS_FILE_NAME
from ..schemas.settings import Settings
from .common.paths import resolve_location
from .storage.factory import open_store
from .storage.store import Store


@dataclass(frozen=True)
class ProjectConfig:
    """The settings as they were when the project was opened. Relative paths in them start from `directory`."""

    directory: Path
    settings: Settings
    store: Store

    @classmethod
    def open(cls, folder: str | Path = ".") -> Self:
        """Read the settings of the project in `folder`, and check that this program can use its store."""
        directory = Path(folder).resolve()
        if not (directory / SETTINGS_FILE_NAME).is_file():
            raise SettingsError(
                f"{directory} has no {SETTINGS_FILE_NAME}: run `phenomill init`, or name a project with --project"
            )
        settings = Settings.load(directory / SETTINGS_FILE_NAME)
        store = open_store(resolve_location(directory, settings.storage))
        store.check_compatibility()
        return cls(directory, settings, store)
