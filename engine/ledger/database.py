"""A sandboxed DuckDB database that creates each table or view when a query first refers to it."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from ...schemas.stored import get_stored_columns
from .served_files import PROTOCOL, SnapshotFiles
from .statements import VIEW_NAME_PATTERN

# A statement, or a function of the database that returns a statement or a table. A factory must not keep a reference
# to the database, so that the database's memory is freed without waiting for the garbage collector.
ViewFactory = str | Callable[[Any], str | pa.Table]


def quote_sql(text: str, quote_character: str = "'") -> str:
    """Return `text` as an SQL string literal, or as an identifier if `quote_character` is a double quote."""
    return quote_character + text.replace(quote_character, quote_character * 2) + quote_character


class Database:
    """Queries cannot write, and can read only the files that are registered with its file system."""

    def __init__(self, factories: dict[str, ViewFactory], timezone: str, memory_gb: float | None = None) -> None:
        sandbox_options = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
        }
        self._connection = duckdb.connect(config={**sandbox_options, "temp_directory": "", "threads": 1})
        self._filesystem = SnapshotFiles()
        self._connection.register_filesystem(self._filesystem)
        if memory_gb:
            self._connection.execute(f"SET memory_limit = '{memory_gb:f}GB'")
        quoted_timezone = quote_sql(timezone)
        self._connection.execute(
            f"SET TimeZone = {quoted_timezone}; SET VARIABLE zone = {quoted_timezone}; SET enable_progress_bar = false;"
            f"SET allowed_directories = ['{PROTOCOL}://']; SET enable_external_access = false;"
            "SET parquet_metadata_cache = true; SET allowed_configs = ['threads']; SET lock_configuration = true"
        )
        self._factories = factories
        self._dependencies: dict[str, set[str]] = {}  # The dependencies of each up-to-date table or view, by name.
        self._statements: dict[str, str] = {}  # The CREATE statement of each existing object, by name.

    def create_views(self, names: Iterable[str]) -> None:
        """Create those of `names` that have a factory and are not up to date, with their dependencies."""
        for name in names:
            if name in self._dependencies or not (factory := self._factories.get(name)):
                continue
            self._dependencies[name] = set()
            try:
                self._create_view(name, factory(self) if callable(factory) else factory)
            except BaseException:  # Otherwise the next query would get the view of an earlier commit.
                del self._dependencies[name]
                raise

    def _create_view(self, name: str, definition: str | pa.Table) -> None:
        if not isinstance(definition, str):
            self.register_table(name, definition)
            return
        self._dependencies[name].update(dependencies := VIEW_NAME_PATTERN.findall(definition))
        self.create_views(dependencies)
        if self._statements.get(name) != definition:  # A view stays valid when its tables are recreated.
            self._drop_view(name)
            with self._translate_file_errors():
                self._connection.execute(definition)
            self._statements[name] = definition

    def _use_all_cores(self) -> None:
        """Remove the initial limit of one thread, which is faster for small tables."""
        self._connection.execute("RESET threads")

    def materialize_views(self, names: Iterable[str]) -> None:
        """Create the views `names` as in-memory tables, for repeated queries. Call this before any query uses them."""
        for name in (names := list(names)):
            statement = factory(self) if callable(factory := self._factories[name]) else factory
            self._factories[name] = str(statement).replace("CREATE VIEW", "CREATE TABLE", 1)
        self.create_views(names)

    def define_views(self, factories: Mapping[str, ViewFactory]) -> None:
        """Add or replace the `factories` of tables and views, by name."""
        self._invalidate_views(list(factories))
        self._factories |= factories

    def _invalidate_views(self, names: Collection[str], unchanged_names: Collection[str] = ()) -> None:
        """Mark `names` and their dependents, except `unchanged_names`, to be recreated on their next use."""
        while names:
            for name in names:
                self._dependencies.pop(name, None)
                if self._statements.get(name, "").startswith("CREATE TABLE"):
                    self._drop_view(name)
            names = [
                name
                for name, dependencies in self._dependencies.items()
                if name not in unchanged_names and dependencies & set(names)
            ]

    def _drop_view(self, name: str) -> None:
        if statement := self._statements.pop(name, None):
            self._connection.execute(f"DROP {statement.split()[1]} {name}")

    @contextmanager
    def _translate_file_errors(self) -> Iterator[None]:
        """Replace a DuckDB error that a table's file caused with a StorageError that names the file."""
        try:
            yield
        except duckdb.Error as error:
            if not (cause := self._filesystem.find_cause(str(error))):
                raise
            raise cause from None

    def _create_relation(self, query: str, parameters: Sequence | Mapping) -> Any:
        self.create_views(VIEW_NAME_PATTERN.findall(query))
        return self._connection.sql(query, params=parameters)

    def register_table(self, name: str, table: pa.Table) -> None:
        """Make the Arrow `table` available to later queries as `name`."""
        self._connection.register(name, table)

    def fetch_table(self, query: str, parameters: Sequence | Mapping = ()) -> pa.Table:
        """Return the result of `query`, bound to `parameters`, as an Arrow table."""
        with self._translate_file_errors():
            return self._create_relation(query, parameters).to_arrow_table()

    def stream_rows(self, query: str, parameters: Sequence | Mapping = ()) -> pa.RecordBatchReader:
        """Return the result of `query`, bound to `parameters`, in batches of 100,000 rows."""
        with self._translate_file_errors():
            return self._create_relation(query, parameters).to_arrow_reader(100_000)

    def fetch_rows(self, query: str, parameters: Sequence | Mapping = ()) -> list[tuple]:
        """Return the rows of `query` as tuples. Unlike `fetch_table`, this binds the query only once."""
        self.create_views(VIEW_NAME_PATTERN.findall(query))
        with self._translate_file_errors():
            return self._connection.execute(query, parameters).fetchall()

    def fetch_dicts(self, query: str, parameters: Sequence | Mapping = ()) -> list[dict]:
        """Return the rows of `query` as dictionaries by column name."""
        rows = self.fetch_rows(query, parameters)
        column_names = [name for name, *_ in self._connection.description]
        return [dict(zip(column_names, row, strict=True)) for row in rows]

    def fetch_column(self, query: str, parameters: Sequence | Mapping = ()) -> list:
        """Return the values of the first column of `query`."""
        return [row[0] for row in self.fetch_rows(query, parameters)]

    def fetch_records[T](self, record_type: type[T], query: str, parameters: Sequence | Mapping = ()) -> list[T]:
        """Return the rows of `query` as instances of the dataclass `record_type`. Other columns are ignored."""
        column_list = ", ".join(quote_sql(name, '"') for name in get_stored_columns(record_type))
        return _build_records(record_type, self.fetch_table(f"SELECT {column_list} FROM ({query})", parameters).columns)

    def get_statement_types(self, query: str) -> list:
        """Return the DuckDB statement type of each statement in `query`."""
        return [statement.type for statement in self._connection.extract_statements(query)]

    def interrupt(self) -> None:
        """Stop the query that another thread is running."""
        self._connection.interrupt()


def _build_records(record_type: Any, columns: Sequence[Any]) -> list:
    field_values = (
        _build_records(annotation, column.flatten()) if dataclasses.is_dataclass(annotation) else column.to_pylist()
        for annotation, column in zip(record_type.__annotations__.values(), columns, strict=True)
    )
    return list(map(record_type, *field_values, strict=True))
