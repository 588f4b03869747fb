"""Read-only access to a wide or long table. Names come from the table's reflection, and values are bound."""

import math
import ssl
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import quote

from plantmap.app.plant.sources.config import SourceOptions
from plantmap.app.plant.sources.connection import Connection
from plantmap.app.plant.sources.messages.json_formats import parse_reading
from plantmap.app.plant.sources.quality import QualityReader
from plantmap.app.plant.sources.sql.repeated_hour import OrderedRow, RepeatedHour
from plantmap.app.plant.sources.sql.time_column import Fold, Span, TimeColumn
from plantmap.core.common.errors import InputError
from plantmap.core.common.formatting import format_list

CONNECT_TIMEOUT_SECONDS, QUERY_TIMEOUT_SECONDS = 5, 120
MAX_LISTED_NAMES = 100_000
_FETCH_SIZE = 2000
_DAY_SECONDS = 86400


def get_sqlite_path(config: SourceOptions) -> Path | None:
    """Return the database file, if `config` is for SQLite."""
    return Path(config.address.removeprefix("sqlite:///")) if config.address.startswith("sqlite:") else None


@contextmanager
def open_table(connection: Connection) -> Iterator[SqlTable]:
    """Connect to the table of `connection`. Any database error becomes an `InputError`."""
    import sqlalchemy
    from sqlalchemy import exc

    database = f"The database at {get_sqlite_path(connection.config) or connection.server}"
    try:
        engine = create_engine(connection)
    except (ImportError, exc.ArgumentError) as error:
        hint = "Install the driver beside Plantmap; for PostgreSQL, `pip install 'plantmap[postgresql]'`"
        raise connection.build_error(f"{database} has no driver here. {hint}", error) from None
    try:
        with engine.connect() as database_connection:
            schema, _, name = connection.config.table.rpartition(".")
            table = sqlalchemy.Table(
                name, sqlalchemy.MetaData(), schema=schema or None, autoload_with=database_connection, resolve_fks=False
            )
            yield SqlTable(database_connection, table, connection.config)
    except exc.NoSuchTableError:
        raise InputError(f"{database} has no table or view {connection.config.table!r}.") from None
    except exc.SQLAlchemyError as error:
        raise connection.build_error(f"{database} cannot be read", getattr(error, "orig", error)) from None
    finally:
        engine.dispose()


def create_engine(connection: Connection) -> Any:
    import sqlalchemy

    config = connection.config
    if path := get_sqlite_path(config):
        url = sqlalchemy.URL.create("sqlite", database=f"file:{quote(str(path))}", query={"mode": "ro", "uri": "true"})
        return sqlalchemy.create_engine(url)
    url = sqlalchemy.make_url(config.address).set(username=config.user or None, password=connection.password or None)
    if url.get_backend_name() != "postgresql":
        return sqlalchemy.create_engine(url)
    defaults = {
        "connect_timeout": str(CONNECT_TIMEOUT_SECONDS),
        "tcp_user_timeout": "30000",
        "keepalives_idle": "30",
        "options": f"-c statement_timeout={QUERY_TIMEOUT_SECONDS}s",
    }
    if not (config.unencrypted or connection.is_local or "sslmode" in url.query):
        # Without the check, any host that intercepts the connection would get the password.
        defaults |= {"sslmode": "verify-full", "sslrootcert": ssl.get_default_verify_paths().cafile or "system"}
    if url.get_driver_name().startswith("psycopg"):
        url = url.update_query_dict({**defaults, **url.query})
    return sqlalchemy.create_engine(url, execution_options={"postgresql_readonly": True})


class SqlTable:
    """A long table has a `tag_column` and a `value_column`. In a wide one, every other column is a tag."""

    def __init__(self, database_connection: Any, table: Any, config: SourceOptions) -> None:
        import sqlalchemy

        self._connection, self._table, self._config = database_connection, table, config
        self.is_long, self.quality = bool(config.tag_column), QualityReader(config.quality_codes)
        datetime_names = [column.name for column in table.columns if isinstance(column.type, sqlalchemy.DateTime)]
        default_name = datetime_names[0] if len(datetime_names) == 1 else ""
        self._time_name = self._get_column("time_column", config.time_column or default_name).name
        self._time = table.columns[self._time_name]
        if database_connection.dialect.name == "sqlite":  # It has no datetime type, and compares the stored text.
            self._time = sqlalchemy.type_coerce(self._time, sqlalchemy.types.NullType())
        self._tag: Any = self._get_column("tag_column", config.tag_column) if self.is_long else None
        self._value = self._get_column("value_column", config.value_column) if self.is_long else None
        self._quality = [self._get_column("quality_column", config.quality_column)] if config.quality_column else []
        self._time_column: TimeColumn | None = None
        self._repeated_hours: dict[object, RepeatedHour] = {}
        self._skipped_hours: dict[range, None] = {}  # The clock seconds whose rows fit either of two occurrences.

    @property
    def time_column(self) -> TimeColumn:
        """Available once `find_newest_time` has found a row."""
        assert self._time_column
        return self._time_column

    def find_newest_time(self, end: int | None = None) -> Any:
        """Return the newest value of the time column, before the UTC second `end` if given, or None."""
        from sqlalchemy import func, select

        query = select(func.max(self._time)).select_from(self._table)
        if end is not None:
            query = query.where(self._time < self.time_column.build_parameter(end + self.time_column.get_offset(end)))
        newest = self._connection.scalar(query)
        self._connection.rollback()
        if newest is not None and self._time_column is None:
            self._time_column = TimeColumn(self._time_name, newest, self._config.time_zone)
        elif newest is not None and end is None:
            self.time_column.update_example(newest)
        return newest

    def describe_skipped_rows(self) -> str:
        """Return a warning that names the repeated hours that `iterate_seconds` has skipped, or "" if there is none."""
        hours = [
            time.strftime("%H:%M to ", time.gmtime(hour.start)) + time.strftime("%H:%M on %F", time.gmtime(hour.stop))
            for hour in self._skipped_hours
        ]
        advice = "To read them, use a view with UTC times, or with a column `id` that increases with each inserted row."
        reason = "those local times occurred twice, and the order of these rows does not show which is which"
        return f"Rows from {format_list(hours)} were skipped: {reason}. {advice}" if hours else ""

    def list_value_columns(self) -> list[str]:
        """Return the columns of a wide table that may be tags."""
        other_names = self._time_name, self._config.quality_column
        return [column.name for column in self._table.columns if column.name not in other_names]

    def is_text_column(self, name: str) -> bool:
        from sqlalchemy import String

        return isinstance(self._table.columns[name].type, String)

    def list_long_names(self, start: int, end: int) -> list[str]:
        """Return the tags of a long table that have rows from the UTC second `start` until before `end`."""
        from sqlalchemy import select

        queries = self._split_query(select(self._tag).distinct().limit(MAX_LISTED_NAMES), start, end, None)
        return sorted({str(name) for _, query in queries for name in self._connection.scalars(query)})

    def count_rows(self, start: int, end: int, names: Collection[str]) -> int:
        """Count the rows from the UTC second `start` until before `end`, with both occurrences of a repeated time."""
        from sqlalchemy import func, select

        queries = self._split_query(select(func.count()).select_from(self._table), start, end, names)
        row_count = sum(self._connection.scalar(query) for _, query in queries)
        self._connection.rollback()
        return row_count

    def iterate_seconds(self, start: int, end: int, names: Sequence[str] | None) -> Iterator[tuple[int, list[Any]]]:
        """Yield each UTC second from `start` until before `end` that has rows for `names` (None: all), with them.

        A row is the time, then the tag and its value or each of `names`, then the quality if there is one.
        """
        from sqlalchemy import select

        if self.is_long:
            columns = [self._tag, self._value]
        else:
            columns = [self._table.columns[name] for name in names or self.list_value_columns()]
        selection = select(self._time, *columns, *self._quality).execution_options(yield_per=_FETCH_SIZE)
        try:
            for span, query in self._split_query(selection.order_by(self._time), start, end, names):
                if span.fold:
                    hour = self._get_repeated_hour(span.fold, selection, names)
                    hour.record_query(span.start + span.offset, min(span.end, int(time.time())) + span.offset)
                result = self._connection.execute(query)
                if self.time_column.text_offsets:
                    result = self.time_column.sort_text_rows(result, span.start + span.offset, span.end + span.offset)
                # Resolving a fold may run another query, which some drivers refuse while a result is open.
                for clock_second, group in groupby(result.all() if span.fold else result, self._get_clock_second):
                    rows: list[Any] | None = list(group)
                    if rows and span.fold:
                        rows = hour.select_rows(clock_second, rows, span.fold.number)
                        if rows is None:
                            self._skipped_hours[span.fold.clock_seconds] = None
                    if rows:
                        yield clock_second - span.offset, rows
        finally:
            self._connection.rollback()  # An open transaction would hide new rows, and hold back the server's cleanup.

    def is_row_good(self, row: Any) -> bool:
        return not self._quality or self.quality.is_good(row[-1])

    def read_number(self, row: Any, index: int) -> float:
        """Return the number at `index` of `row`, or NaN if it is none or the row's quality is bad."""
        number = parse_reading(row[index])
        return number if math.isfinite(number) and self.is_row_good(row) else math.nan

    def _get_clock_second(self, row: Any) -> int:
        return self.time_column.get_clock_second(row[0])

    def _get_repeated_hour(self, fold: Fold, selection: Any, names: Sequence[str] | None) -> RepeatedHour:
        def read_rows() -> tuple[list[OrderedRow], bool]:
            query = self._filter_query(selection, fold.clock_seconds.start, fold.clock_seconds.stop, names)
            result = self._connection.execute(query.order_by(order := self._find_insertion_order()))
            rows = [(row, self._get_clock_second(row), row[1] if self.is_long else None) for row in result]
            return rows, order is not None

        key = fold.clock_seconds, names and tuple(names)
        return self._repeated_hours.setdefault(key, RepeatedHour(fold.second_offset, read_rows))

    def _find_insertion_order(self) -> Any:
        """Return an integer primary key or `id`, or the row address of a SQLite or PostgreSQL table, or else None."""
        import sqlalchemy

        table, dialect = self._table, self._connection.dialect.name
        keys = list(table.primary_key) or [column for column in table.columns if column.name.lower() == "id"]
        if len(keys) == 1 and isinstance(keys[0].type, sqlalchemy.Integer):
            return keys[0]
        address = {"sqlite": "rowid", "postgresql": "ctid"}.get(dialect)
        has_address = address and table.dialect_options["sqlite"]["with_rowid"]
        if has_address and table.name in sqlalchemy.inspect(self._connection).get_table_names(table.schema):
            return sqlalchemy.literal_column(str(address))
        return None

    def _split_query(
        self, query: Any, start: int, end: int, names: Collection[str] | None
    ) -> Iterator[tuple[Span, Any]]:
        for span in self.time_column.split_range(start, end):
            yield span, self._filter_query(query, span.start + span.offset, span.end + span.offset, names)

    def _filter_query(self, query: Any, start: int, end: int, names: Collection[str] | None) -> Any:
        from sqlalchemy import Integer

        query = query.where(self._build_time_condition(start, end))
        if self._tag is None or names is None:
            return query
        if isinstance(self._tag.type, Integer):
            return query.where(self._tag.in_([int(name) for name in names if name.isdecimal()]))
        return query.where(self._tag.in_(list(names)))

    def _build_time_condition(self, start: int, end: int) -> Any:
        """Return a condition that holds for the clock seconds from `start` until before `end`, and uses an index."""
        from sqlalchemy import and_, or_

        column = self.time_column

        def build_range(first: int, stop: int) -> Any:
            return and_(self._time >= column.build_parameter(first), self._time < column.build_parameter(stop))

        if not column.text_offsets:
            return build_range(start, end)
        shifts = [offset - column.get_offset(0) for offset in column.text_offsets]
        other_ranges = [build_range(start + shift, end + shift) for shift in shifts]
        if end - start > _DAY_SECONDS:  # Beside a long period, it costs little to allow for any offset.
            other_ranges = [build_range(start - _DAY_SECONDS, end + _DAY_SECONDS)]
        has_other_offset = self._time.not_like(f"%{column.offset_suffix}")
        return or_(build_range(start, end), *(and_(other, has_other_offset) for other in other_ranges))

    def _get_column(self, option: str, name: str) -> Any:
        if name not in self._table.columns:
            columns = format_list(self._table.columns.keys(), 12)
            raise InputError(f"{option} must be a column of {self._config.table} ({columns}), got {name!r}.")
        return self._table.columns[name]
