"""The checkpoints of one run: the one that it was given, and then its own."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace
from twisted.internet.defer import Deferred
from twisted.internet.threads import deferToThread
from twisted.logger import Logger

from bitdew.data.names import DataChunk
from bitdew.errors import BitdewError
from bitdew.jobs.checkpoints import check_chunks
from bitdew.jobs.orders import Order
from bitdew.jobs.spec import Checkpoint, TaskSpec
from bitdew.store.disk import Store
from bitdew.store.items import CorruptError
from bitdew.store.spans import Span, open_spans
from bitdew.wire.gathering import Gatherer
from bitdew.wire.transfers import Unavailable
from volunteer.task_process import TaskProcess

log = Logger()


class Trail:
    def __init__(
        self,
        store: Store,
        task: TaskSpec,
        resume: Checkpoint | None,
        saved: Callable[[Checkpoint], None],
    ) -> None:
        self._store = store
        self._task = task
        self._latest = resume
        self._saved = saved
        self.borrowed = resume is not None  # the latest may descend from the one given

    def forget(self) -> None:
        self._latest, self.borrowed = None, False

    async def fetch(self, gatherer: Gatherer, needs: tuple[DataChunk, ...]) -> None:
        """Obtains the checkpoint beside the task's needs, of which alone a lack is an error."""
        chunks = self._latest.chunks if self._latest else ()
        try:
            check_chunks(chunks)
        except BitdewError:
            self.forget()
            chunks = ()
        early = Deferred.fromCoroutine(gatherer.obtain_all(chunks))
        try:
            await gatherer.obtain_all(needs)
            try:
                await early
            except (Unavailable, OSError, CorruptError):
                self.forget()
        finally:
            early.addErrback(lambda _: None)

    def extend(self, order: Order) -> Order:
        """The order, told to save and to go on from the latest checkpoint."""
        try:
            chunks = self._latest.chunks if self._latest else ()
            spans = {chunk.id: self._store.locate(chunk.id) for chunk in chunks}
            self._check_ownership(list(spans.values()))
        except (OSError, BitdewError):
            self.forget()
            spans = {}
        return replace(order, spans=spans | order.spans, saving=True, resume=self._latest)

    def admit(self, process: TaskProcess, checkpoint: Checkpoint) -> None:
        Deferred.fromCoroutine(self._admit(process, checkpoint)).addErrback(
            lambda failure: log.failure("could not report a checkpoint", failure)
        )

    async def _admit(self, process: TaskProcess, checkpoint: Checkpoint) -> None:
        try:
            check_chunks(checkpoint.chunks)
            await deferToThread(self._copy, process, checkpoint)
        except (BitdewError, OSError, CorruptError) as error:
            if process.alive:
                log.warn("a checkpoint was not kept: {why}", why=str(error))
        else:
            if process.alive and all(self._store.has(chunk.id) for chunk in checkpoint.chunks):
                self._latest = checkpoint
                self._saved(checkpoint)
        finally:
            process.go_on()

    def _check_ownership(self, spans: list[Span]) -> None:
        """Or a checkpoint could name another job's data, and have it shown or sent out."""
        salt = self._task.digest() if spans else b""
        for span in spans:
            with open_spans(span) as stream:
                if stream.read(len(salt)) != salt:
                    raise BitdewError("it belongs to another task")

    def _copy(self, process: TaskProcess, checkpoint: Checkpoint) -> None:
        """All or nothing: the master never hears of, and so never removes, a part."""
        copies: dict[str, Path] = {}
        spans, admitted = [], []
        try:
            for chunk in {chunk.id: chunk for chunk in checkpoint.chunks}.values():
                if self._store.has(chunk.id):
                    spans.append(self._store.locate(chunk.id))
                else:
                    copy = copies[chunk.id] = self._store.temporary()
                    process.cell.copy_checkpoint_chunk(chunk.id, chunk.size, copy)
                    spans.append(Span(str(copy), 0, chunk.size))
            self._check_ownership(spans)
            for name, copy in copies.items() if process.alive else ():
                self._store.admit(copy, name)
                admitted.append(name)
        except BaseException:
            for name in admitted:
                self._store.remove(name)
            raise
        finally:
            for copy in copies.values():
                copy.unlink(missing_ok=True)
