"""What a search or a check opens and must close: its workers, its progress bar and its journal."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

from pareback.core.errors import Notice
from pareback.engine.parallel.work_queue import Job, WorkQueue
from pareback.engine.parallel.workers import Workers, noting_interrupts
from pareback.engine.plan import Options
from pareback.engine.progress import Progress, ProgressReading

if TYPE_CHECKING:  # Only a search with a checkpoint loads SQLite.
    from pareback.engine.checkpoint.journal import Journal


class Resources(ExitStack):
    """Use it in a `with` block. It follows `n_jobs`, `progress` and `checkpoint`."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.checkpoint = options.checkpoint
        self.workers = Workers(options.n_jobs)
        self.progress = Progress(options.progress, options.max_seconds)
        #: A journal belongs to one problem, so `resuming.attach` opens it.
        self.journal: Journal | None = None
        #: What opening it found.
        self.notices: list[Notice] = []

    def __enter__(self) -> Self:
        for each in (noting_interrupts(), self.workers, self.progress):
            self.enter_context(each)
        return self

    def map(
        self, function: Callable[[Any, Any], Any], shared: Any, items: Sequence[Any], *, name: str, key: object = None
    ) -> list[Any]:
        """`function(shared, item)` for each of `items`, in order, with the workers, the journal and the progress bar.

        Args:
            function: Returns JSON values, and has no other effect: a call may be cut short and made again.
            shared: Sent to each worker once.
            items: A value is journaled under `name`, `key` and its item, so a longer list extends a shorter one.
            name: What the work is called, also on the progress bar.
            key: Whatever decides the values, besides the attached problem and the item.
        """
        journal = self.journal
        keys = journal.keys_for(key, items) if journal else []
        values = {at: journal.read(name, each) for at, each in enumerate(keys) if journal and journal.has(name, each)}

        def record(numbered: tuple[int, Any], value: Any) -> None:
            if journal:
                journal.write(name, keys[numbered[0]], value)
            values[numbered[0]] = value

        total = len(items)
        self.progress.read = lambda: ProgressReading(f"{name} {len(values):,}/{total:,}", len(values) / max(total, 1))
        missing = WorkQueue([at for at in range(total) if at not in values], lambda at: (at, items[at]), record)
        self.workers.work(Job(_call_numbered, (function, shared), restartable=True), missing)
        return [values[at] for at in range(total)]


def _call_numbered(call: tuple[Callable[[Any, Any], Any], Any], numbered: tuple[int, Any]) -> Any:
    function, shared = call
    return function(shared, numbered[1])
