"""A database whose views read the Parquet files of a store's tables."""

from functools import partial

import pyarrow as pa

from ...schemas.tables import SCHEMAS
from ..storage.store import Store
from ..storage.table_files import get_digest
from .database import Database
from .served_files import SMALL_BYTES, ServedFile


class StoreDatabase(Database):
    """The part of a `Snapshot` that the table checks need. The subclass sets the attributes."""

    store: Store
    ledger_files: dict[str, int]  # Sizes in bytes, by key.
    is_dry_run: bool

    def read_attempts(self, file_sizes: dict[str, int]) -> pa.Table:
        """Return the distinct values of `attempt` in a result table's files. `file_sizes` maps keys to sizes."""
        if not file_sizes:
            return pa.table({"attempt": pa.array([], pa.int64())})
        urls = self._filesystem.register_files(self.describe_files(file_sizes))
        return self.fetch_table(f"SELECT DISTINCT attempt FROM read_parquet({urls}, hive_partitioning = false)")

    def describe_files(self, file_sizes: dict[str, int]) -> list[ServedFile]:
        """Return the table files in `file_sizes`, which maps keys to sizes in bytes."""
        return [ServedFile(self.store.get_location(key), size, get_digest(key)) for key, size in file_sizes.items()]

    def define_file_view(self, name: str, files: list[ServedFile]) -> None:
        """Define the view `name` of the rows in the Parquet `files`."""
        self.define_views({name: partial(StoreDatabase._build_file_view, name=name, files=files)})

    def _build_file_view(self, name: str, files: list[ServedFile]) -> str:
        return f"CREATE VIEW {name} AS FROM read_parquet({self._filesystem.register_files(files)})"

    def _build_table_view(self, name: str, file_sizes: dict[str, int], extra_rows: pa.Table | None = None) -> str:
        """Return the statement that creates the view `_<name>` of a table's files and `extra_rows`."""
        files = self.describe_files(file_sizes)
        memory_tables = [extra_rows] if extra_rows else []
        if sum(file_sizes.values()) > SMALL_BYTES:
            self._use_all_cores()
        elif name == "ledger":  # Otherwise its files are read again for each record kind.
            memory_tables, files = [*map(self._filesystem.read_table, files), *memory_tables], []
        selects = []
        if files:
            selects.append(f"FROM read_parquet({self._filesystem.register_files(files)}, hive_partitioning = false)")
        if memory_tables or not files:
            rows = pa.concat_tables(memory_tables or [SCHEMAS[name].empty_table()], promote_options="permissive")
            self.register_table(f"_in_memory_{name}", rows)
            selects.append(f"FROM _in_memory_{name}")
        return f"CREATE VIEW _{name} AS {' UNION ALL '.join(selects)}"
