"""The checkpoint: an SQLite file of finished work, as JSON text. Nothing in it is ever unpickled.

Each entry is committed as it is written. A killed process loses none, and a power cut loses only the last few.
"""

import json
import os
import re
import sqlite3
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path, PurePath
from typing import Any

from numpy.typing import NDArray

from pareback.core.errors import InputError
from pareback.core.files import PathLike, check_writable, write_errors
from pareback.core.text import printable
from pareback.engine.checkpoint.identity import digest

FORMAT = 1
#: "PARE", in the field of the file's header that SQLite keeps for this purpose.
APPLICATION_ID = 0x50415245

_SCHEMA = f"""
    BEGIN EXCLUSIVE;
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {FORMAT};
    CREATE TABLE entries (section TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, checksum INTEGER NOT NULL);
    COMMIT;
"""
_FOREIGN = "is not a pareback checkpoint, or is damaged"


class Journal:
    """Values by section and key. It holds the file's lock until it is closed, or its process dies.

    The sections are "problem" and "altered" (see `resuming`), "fits", "failures", "estimates", "scans", "subtrees", and
    one for each kind of check.
    """

    def __init__(self, path: PathLike) -> None:
        self._name = os.fspath(path)
        self._database: sqlite3.Connection
        #: Is called when the first fit that can be scored again has been written.
        self.after_first_witness: Callable[[], object] = lambda: None
        self._sections: defaultdict[str, dict[str, str]] = defaultdict(dict)
        check_writable(path)
        self._path = Path(path).resolve()
        # A writer would fold a crashed run's log into the file on closing, even after refusing it.
        self._connect(only_to_read=self._path.exists() and Path(f"{self._path}-wal").exists())

    def close(self) -> None:
        self._database.close()
        self._closed = True

    def claim(self) -> None:
        """Take the file for writing, now that it will not be refused."""
        if self._only_reading:
            self.close()
            self._connect(only_to_read=False)

    def refusal(self, finding: str, hint: str = "") -> InputError:
        """The error for a file that is not used. `finding` goes on from its name."""
        remedy = "Give another `checkpoint` path to start afresh; this file was left as it is."
        return InputError(f"The checkpoint {self._name} {printable(finding)}. {remedy}{hint}")

    @staticmethod
    def keys_for(key: object, items: Sequence[object]) -> list[str]:
        shared = digest(key)
        return [digest((shared, item)) for item in items]

    def has(self, section: str, key: str) -> bool:
        return key in self._sections[section]

    def read(self, section: str, key: str) -> Any:
        """The value, or None if there is none."""
        return json.loads(self._sections[section].get(key, "null"))

    def entries(self, section: str) -> Iterator[tuple[str, Any]]:
        return ((key, json.loads(text)) for key, text in self._sections[section].items())

    def witnesses(self) -> list[tuple[list[int], int, float]]:
        """The fits that can be scored again: the positions of each one's features, its part and its loss."""
        return [entry for name, entry in self.entries("problem") if name.startswith("witness")]

    def add_witness(self, positions: NDArray[Any], part: int, loss: float) -> None:
        self.write("problem", f"witness {len(self._sections['problem'])}", [positions.tolist(), part, loss])
        if len(self._sections["problem"]) == 2:  # the identity, and this
            self.after_first_witness()

    def write(self, section: str, key: str, value: Any) -> None:
        """Store a JSON value. It replaces an earlier one under the same key."""
        text = json.dumps(value)
        self._execute("INSERT INTO entries VALUES (?, ?, ?, ?)", section, key, text, _checksum(section, key, text))
        self._sections[section][key] = text

    def copy_aside(self) -> Path:
        """Copy the journal to a new file beside it, which is returned."""
        with write_errors(self._path.parent):
            handle, name = tempfile.mkstemp(self._path.suffix, f"{self._path.stem}-earlier-", self._path.parent)
            os.close(handle)
        self._execute("VACUUM INTO ?", name)
        return Path(name)

    def forget(self, is_stale: Callable[[str, str], bool]) -> int:
        """Delete, in one transaction, the entries whose section and key are stale. Returns how many there were."""
        stale = {(section, key) for section, keys in self._sections.items() for key in keys if is_stale(section, key)}
        self._database.create_function("is_stale", 2, lambda *entry: entry in stale)
        self._execute("DELETE FROM entries WHERE is_stale(section, key)")
        for section, key in stale:
            del self._sections[section][key]
        return len(stale)

    def _execute(self, statement: str, *values: object) -> None:
        if self._closed:  # What a result scores after its search is not kept.
            return
        try:
            self._database.execute(statement, values)
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def _connect(self, only_to_read: bool) -> None:
        self._only_reading, self._closed = only_to_read, False
        address = database_uri(self._path) + ("?mode=ro" if only_to_read else "")
        try:
            with ExitStack() as on_failure:
                self._database = sqlite3.connect(address, uri=True, timeout=0, isolation_level=None)
                on_failure.callback(self.close)
                self._open(self._path.stat().st_size)
                on_failure.pop_all()
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def _open(self, size: int) -> None:
        """Check and read the file, or set up a new one. Nothing is written to a file that is refused."""

        def pragma(text: str) -> Any:
            return self._database.execute(f"PRAGMA {text}").fetchone()

        # Exclusive locking keeps a second run out, and spares the write-ahead log its shared memory file.
        if not self._only_reading:
            pragma("locking_mode = EXCLUSIVE")
        new = pragma("schema_version") == (0,) and (size == 0 or pragma("journal_mode") == ("wal",))
        if not new:
            if pragma("application_id") != (APPLICATION_ID,):
                raise self.refusal(_FOREIGN)
            if (found := pragma("user_version")[0]) != FORMAT:
                raise InputError(
                    f"The checkpoint {self._name} has format {found}, and this release reads format {FORMAT}. "
                    "Upgrade pareback, or give another `checkpoint` path."
                )
            if pragma("quick_check(1)") != ("ok",):
                raise self.refusal("is damaged")
            self._load()
        if self._only_reading:
            with suppress(OSError):
                Path(f"{self._path}-shm").unlink()  # which a reader makes, and would leave behind
            return
        pragma("synchronous = OFF")  # an empty journal is not worth waiting for the disk
        pragma("journal_mode = WAL")
        self._database.executescript(_SCHEMA if new else "BEGIN EXCLUSIVE; COMMIT;")
        pragma("synchronous = NORMAL")

    def _load(self) -> None:
        self._database.text_factory = lambda raw: raw.decode(errors="replace")
        rows = self._database.execute("SELECT section, key, value, checksum FROM entries ORDER BY rowid")
        for section, key, text, checksum in rows:
            if checksum != _checksum(section, key, text):
                raise self.refusal("is damaged")
            self._sections[section][key] = text
        if self._sections and not self.has("problem", "identity"):
            raise self.refusal("is damaged")

    def _explain(self, error: sqlite3.Error) -> InputError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            return InputError(f"Another run is using the checkpoint {self._name}. Wait for it, or give another path.")
        if code == sqlite3.SQLITE_NOTADB:
            return self.refusal(_FOREIGN)
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR):
            return self.refusal("is damaged")
        cause = {sqlite3.SQLITE_FULL: "the disk is full", sqlite3.SQLITE_IOERR: "the disk is full or failing"}
        return InputError(
            f"Cannot write the checkpoint {self._name}: {cause.get(code, error)}. "
            "What it holds is safe. Make room or mend the cause, and run again to carry on."
        )


def database_uri(path: PurePath) -> str:
    """SQLite refuses a host in a URI, so that of a Windows share stays in the path."""
    return re.sub("^file://(?=[^/])", "file:////", path.as_uri())


def _checksum(section: str, key: str, text: str) -> int:
    return zlib.crc32(f"{section}\0{key}\0{text}".encode())
