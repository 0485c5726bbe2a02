"""A project at one commit of its ledger, as SQL views."""

from functools import cached_property, partial
from pathlib import Path

import pyarrow as pa

from ...schemas.catalog import Trait
from ...schemas.errors import SettingsError
from ...schemas.records import Model
from ...schemas.tables import RECORD_KINDS, RESULT_TABLES, SCHEMAS, build_table
from ..config import ProjectConfig
from ..plugins.selection import PluginSet
from ..recipes import scopes
from ..recipes.declarations import read_plugins
from ..recipes.layouts import load_layout
from ..recipes.methods import get_scorer_keys
from ..storage.store import check_format
from . import table_checks, view_cache
from .database import ViewFactory, quote_sql
from .served_files import SMALL_BYTES
from .statements import STATEMENTS
from .store_database import StoreDatabase

_PLANT_COLUMNS = 'plant_id, experiment, season, genotype, treatment, treatment_start, replicate, "row", "column"'


class Snapshot(StoreDatabase):
    """The views of a project at the ledger commit that was the latest when the snapshot was created or advanced."""

    def __init__(
        self,
        config: ProjectConfig,
        unstored_rows: pa.Table | None = None,
        memory_gb: float | None = None,
        use_view_cache: bool = True,
        plugins: PluginSet | None = None,
    ) -> None:
        """Open the ledger's latest commit.

        Args:
            config: The project.
            unstored_rows: Additional ledger rows, which a dry run has committed in memory.
            memory_gb: DuckDB's memory limit, in gigabytes.
            use_view_cache: Whether to read views from the view cache, if it is up to date.
            plugins: The loaded plugins. By default their declarations are read from the store.
        """
        self.store, self.settings, self.directory = config.store, config.settings, config.directory
        self.plugins = plugins or read_plugins(config)
        scorer_list = ", ".join(map(quote_sql, get_scorer_keys(self.settings, self.plugins).values()))
        factories: dict[str, ViewFactory] = {
            **STATEMENTS,
            **{f"_{name}": partial(Snapshot._build_result_view, name=name) for name in RESULT_TABLES},
            "_overrides": lambda snapshot: build_table(
                scopes.OverrideRow, scopes.iter_override_rows(snapshot.settings)
            ),
            "_requested_methods": lambda snapshot: build_table(
                scopes.MethodRow, scopes.iter_method_rows(snapshot.scopes, snapshot.plugins)
            ),
            "_positions": lambda snapshot: build_table(scopes.PositionRow, scopes.iter_position_rows(snapshot.scopes)),
            "_scorers": f"CREATE VIEW _scorers AS SELECT unnest([{scorer_list}]) AS recipe",
            "trait_catalog": lambda snapshot: build_table(
                Trait, scopes.build_trait_catalog(snapshot.settings, snapshot.plugins)
            ),
            "plants": Snapshot._build_plants_view,
        }
        super().__init__(factories, self.settings.timezone, memory_gb)
        self._pin_ledger_state(unstored_rows)
        if not (use_view_cache and not unstored_rows and self._open_view_cache()):
            # Checks the ledger's format version. Queries of cached views never read the ledger.
            self._kind_statistics = self._count_records_by_kind()

    def _open_view_cache(self) -> bool:
        """Define the views that are cached for this commit, and return whether there are any."""
        if cached_files := view_cache.list_cached_files(self):
            for key, file in cached_files.items():
                self.define_file_view(Path(key).stem, [file])
        elif patch := view_cache.read_patch(self):
            self.define_views(
                {name: partial(Snapshot._build_patched_view, name=name, patch=patch) for name in patch.contents}
            )
        else:
            return False
        return True

    def _pin_ledger_state(self, unstored_rows: pa.Table | None) -> None:
        """Read the ledger's file list. The result rows that it refers to were committed earlier, so they exist."""
        self.is_dry_run = bool(unstored_rows)
        self.ledger_state = table_checks.read_ledger_state(self.store)
        self.ledger_files = self.ledger_state.files
        self._factories["_ledger"] = partial(
            Snapshot._build_table_view, name="ledger", file_sizes=self.ledger_files, extra_rows=unstored_rows
        )
        if sum(self.ledger_files.values()) > SMALL_BYTES:  # Also for cached views, which never read the ledger.
            self._use_all_cores()

    def _count_records_by_kind(self) -> dict[str, tuple[int, int]]:
        """Return the last sequence number and the record count of each kind, by the name of its `_latest_` table."""
        rows = self.fetch_rows("SELECT '_latest_' || kind, max(seq), count(*), max(format) FROM _ledger GROUP BY kind")
        check_format(max((version for *_, version in rows), default=0), f"the ledger in {self.store.location}")
        return {name: (last_sequence, record_count) for name, last_sequence, record_count, _ in rows}

    _kind_statistics = cached_property(_count_records_by_kind)

    @property
    def last_sequence(self) -> int:
        """The highest sequence number in the ledger, or 0 if it is empty."""
        return max((sequence for sequence, _ in self._kind_statistics.values()), default=0)

    def advance_to_latest_commit(self, unstored_rows: pa.Table | None = None) -> None:
        """Read the ledger again, plus `unstored_rows`. Views that depend only on unchanged record kinds are kept."""
        previous_statistics = self._kind_statistics
        latest_tables = [f"_latest_{kind}" for kind in RECORD_KINDS.values()]
        self._invalidate_views([name for name in view_cache.CACHED_VIEWS if self._factories[name] != STATEMENTS[name]])
        self._factories |= STATEMENTS
        self._invalidate_views([f"_{name}" for name in SCHEMAS], unchanged_names=latest_tables)
        self._pin_ledger_state(unstored_rows)
        self._kind_statistics = statistics = self._count_records_by_kind()
        self._invalidate_views(
            [name for name in latest_tables if previous_statistics.get(name) != statistics.get(name)]
        )
        self._invalidate_views(["_requested_methods", "_positions"])
        for name in ("view_cache_key", "scopes", "extra_columns"):
            vars(self).pop(name, None)

    @cached_property
    def view_cache_key(self) -> str:
        """The store key of the directory that caches this snapshot's views."""
        return view_cache.get_cache_key(self.ledger_files, self.settings, self.directory, self.plugins)

    @cached_property
    def scopes(self) -> dict[str, scopes.Scope]:
        """The effective settings, by the `scope` of the captures that they apply to."""
        settings_by_key = {
            override_key: self.settings.apply_overrides(override_key)
            for override_key in self.fetch_column("SELECT DISTINCT scope FROM _identified")
        }
        return {
            override_key: scopes.Scope(settings, load_layout(settings, self.directory))
            for override_key, settings in settings_by_key.items()
        }

    @cached_property
    def extra_columns(self) -> list[str]:
        """The names of the plant sheet's user-defined columns."""
        return self.fetch_column("SELECT DISTINCT unnest(json_keys(extra)) FROM _sheet ORDER BY 1")

    def _build_patched_view(self, name: str, patch: view_cache.CachePatch) -> str:
        statement = (
            f"CREATE VIEW {name} AS FROM read_parquet({self._filesystem.register_content(patch.contents[name])})"
        )
        if name in view_cache.PATCHED_VIEWS:
            statement += f" UNION ALL FROM read_parquet({self._filesystem.register_files([patch.base.files[name]])})"
            if patch.experiments:
                statement += f" WHERE experiment NOT IN ({', '.join(map(quote_sql, patch.experiments))})"
        return statement

    def _build_result_view(self, name: str) -> str:
        return self._build_table_view(name, table_checks.read_result_state(self, name).files)

    def _build_plants_view(self) -> str:
        extra_column_list = "".join(
            f", (extra::JSON::MAP(VARCHAR, VARCHAR))[{quote_sql(name)}] AS " + quote_sql(name, '"')
            for name in self.extra_columns
        )
        return f'CREATE VIEW plants AS SELECT {_PLANT_COLUMNS}, tray_id, "position"{extra_column_list} FROM _sheet'

    def list_active_models(self) -> list[Model]:
        """Return the active version of each model, sorted by name."""
        return self.fetch_records(Model, "FROM _models WHERE active ORDER BY name")

    def get_model(self, name: str, version: int | None = None) -> Model:
        """Return `version` of the model `name`, by default the active one. Raise a SettingsError if there is none."""
        query = "FROM _models WHERE name = $1 AND coalesce(version = $2, active)"
        if not (matches := self.fetch_records(Model, query, [name, version])):
            if version is None and self.fetch_rows("FROM _models WHERE name = ?", [name]):
                raise SettingsError(f"no version of {name!r} is active; `phenomill models promote` activates one")
            existing_versions = self.fetch_column("SELECT name || ' ' || version FROM _models ORDER BY name, version")
            requested_name = f"{name!r}" if version is None else f"{name!r} version {version}"
            raise SettingsError(
                f"there is no model {requested_name}; the models are: {', '.join(existing_versions) or 'none yet'}"
            )
        return matches[0]
