"""Arrays as large as the corpus: written a piece at a time, then mapped into memory, which the system can take back."""

import gc
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeVar

import numpy as np

from gfnet.data.ragged import Ragged, cut, offsets_of
from gfnet.errors import GfnetError

if TYPE_CHECKING:
    from gfnet.distributed import Ranks

SCRATCH = ".gfnet-scratch"
CHUNKS = 256  # that a corpus is cut into, as far as `CHUNK_WORDS` allows
CHUNK_WORDS = 2**18, 2**20  # the least and the most in a chunk
DOCUMENT_WORDS = 128  # each document counts as this much longer than it is
PAGE = 2**16  # bytes: the largest memory page of x86, Arm and Power servers

Pieces = Iterable[Sequence[np.ndarray]]  # each has the next rows of every column
Result = TypeVar("Result")


@dataclass
class _Column:
    """An array in a file."""

    file: IO[bytes]
    dtype: np.dtype
    row_shape: tuple[int, ...]
    rows: int = 0

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.row_shape)

    def append(self, array: np.ndarray) -> None:
        flat = np.ascontiguousarray(array, self.dtype).ravel()
        self.file.write(flat.view(np.uint8).data)
        self.file.flush()
        self.rows += len(array)

    def mapped(self) -> np.ndarray:
        shape = (self.rows, *self.row_shape)
        if 0 in shape:  # an empty file cannot be mapped
            return np.empty(shape, self.dtype)
        return np.asarray(np.memmap(self.file, self.dtype, "r+", shape=shape))


class Store:
    """Builds large arrays in scratch files, for one rank or for all of them together.

    Args:
        ranks: those of the run. By default, this process alone.
        folder: for the files. Several ranks need one that they share. By default, the system's temporary folder.

    Example:
        >>> [numbers] = Store().local([np.arange(size)] for size in (2, 3))
        >>> numbers.tolist()
        [0, 1, 0, 1, 2]
    """

    def __init__(self, ranks: "Ranks | None" = None, folder: Path | None = None) -> None:
        self._ranks = ranks
        self.folder = folder
        self._shared_files = 0

    @property
    def ranks(self) -> "Ranks":
        """The ranks that share the work."""
        if self._ranks is not None:
            return self._ranks
        from gfnet.distributed import ALONE  # it brings torch, which importing the features must not

        return ALONE

    def on_main_rank(self, work: Callable[[], Result]) -> Result:
        """As `Ranks.on_main_rank`, but a process that is alone does not import torch for it."""
        if self._ranks is None:
            return work()
        return self._ranks.on_main_rank(work)

    def for_main_rank(self, work: Callable[[], Result], otherwise: Result) -> Result:
        """The main rank does the work and keeps its result. The others wait and get `otherwise`, or raise its fault."""
        results = [otherwise]
        self.on_main_rank(lambda: results.append(work()))
        return results[-1]

    def local_share(self, costs: np.ndarray) -> np.ndarray:
        """bool [items]: this rank's, of items that cost so much each. The ranks' shares follow each other in order."""
        cost_before = offsets_of(costs)
        rank_of = cost_before[:-1] * self.ranks.size // max(1, cost_before[-1])
        return np.minimum(rank_of, self.ranks.size - 1) == self.ranks.rank

    def local_chunks(self, rows: np.ndarray, documents: Ragged) -> list[np.ndarray]:
        """This rank's share of the rows, in at least one chunk. The chunks are the same for any number of ranks.

        Args:
            rows: numbers of documents.
            documents: the words of all documents, whose lengths decide where the chunks end.
        """
        lengths = documents.offsets[rows + 1] - documents.offsets[rows]
        costs = lengths + DOCUMENT_WORDS
        budget = np.clip(costs.sum() // CHUNKS, *CHUNK_WORDS)
        chunks = cut(rows, costs, int(budget))

        ranks = self.ranks
        first = math.ceil(len(chunks) * ranks.rank / ranks.size)
        end = math.ceil(len(chunks) * (ranks.rank + 1) / ranks.size)
        return chunks[first:end] or [rows[:0]]

    def local(self, pieces: Pieces) -> list[np.ndarray]:
        """Each column's pieces end to end, for this rank alone, in files without names. There is at least one piece."""
        with self._spooled(pieces) as columns:
            return [column.mapped() for column in columns]

    def join(self, pieces: Pieces) -> list[np.ndarray]:
        """As `local`, but each column has the rows of all ranks in order. A rank reads only the pages that it needs.

        If one rank's pieces raise a fault that the user can mend, all ranks raise it.
        """
        if self.ranks.size == 1:
            return self.local(pieces)
        with ExitStack() as files:
            columns = self.ranks.on_all_ranks(partial(files.enter_context, self._spooled(pieces)))
            row_counts = np.array(self.ranks.all_gather([column.rows for column in columns]))  # [ranks, columns]
            joined = []
            for column, counts in zip(columns, row_counts.T, strict=True):
                joined.append(self._join_column(column, offsets_of(counts)))
            return joined

    def join_rows(self, chunks: Iterable[Ragged]) -> Ragged:
        """The rows of every rank's chunks, in order."""
        values, lengths = self.join((chunk.values, chunk.lengths) for chunk in chunks)
        return self.ragged(values, lengths)

    def ragged(self, values: np.ndarray, lengths: np.ndarray) -> Ragged:
        """The values in rows of these lengths, whose offsets are kept in a file."""
        [offsets] = self.local([[offsets_of(lengths)]])
        return Ragged(values, offsets)

    @contextmanager
    def temporary(self) -> Iterator["Store"]:
        """A store whose files are removed afterwards, and not only with this one's. Every rank calls this."""
        if self.ranks.size == 1:
            yield self  # a file without a name ends with its last array
            return
        with open_store(self.ranks, self.folder) as store:
            yield store

    @contextmanager
    def _spooled(self, pieces: Pieces) -> Iterator[list[_Column]]:
        """Writes each column to a temporary file, with the type and the row shape of its first piece."""
        columns: list[_Column] = []
        with self._writing(), ExitStack() as files:
            for piece in pieces:
                if not columns:
                    for array in piece:
                        file = files.enter_context(tempfile.TemporaryFile(dir=self.folder))
                        columns.append(_Column(file, array.dtype, array.shape[1:]))
                for column, array in zip(columns, piece, strict=True):
                    column.append(array)
            yield columns

    def _join_column(self, column: _Column, offsets: np.ndarray) -> np.ndarray:
        """The ranks' parts of a column in one file, where rank r has the rows from `offsets[r]`."""
        assert self.folder is not None
        self._shared_files += 1
        path = self.folder / str(self._shared_files)
        dtypes = set(self.ranks.all_gather(column.dtype))
        if len(dtypes) > 1:
            raise TypeError("the ranks' columns differ in type")

        bounds = offsets * column.row_bytes
        self._write_whole_pages(path, column.file, bounds.tolist())
        with path.open("rb+") as file:
            whole = _Column(file, column.dtype, column.row_shape, rows=int(offsets[-1]))
            return whole.mapped()

    def _write_whole_pages(self, path: Path, part: IO[bytes], bounds: list[int]) -> None:
        """Copies each rank's part to the bytes from `bounds[rank]`, in such a way that no two ranks write one page.

        An NFS client writes back whole pages, and would zero a neighbour's bytes in them. So a page is written by the
        rank that has its first byte, to which the others hand their *heads*: their bytes before a page begins.
        """
        rank = self.ranks.rank
        part.seek(0)
        head = part.read(-bounds[rank] % PAGE)
        heads = self.ranks.all_gather(head)

        def begins_a_page(other: int) -> bool:
            return bounds[other] + len(heads[other]) < bounds[other + 1]

        def write() -> None:
            with self._writing():
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)  # without truncating the others' bytes
                with os.fdopen(descriptor, "wb") as shared:
                    if not begins_a_page(rank):
                        return
                    shared.seek(bounds[rank] + len(head))
                    shutil.copyfileobj(part, shared)
                    for later in range(rank + 1, self.ranks.size):
                        shared.write(heads[later])
                        if begins_a_page(later):
                            break

        self.ranks.on_all_ranks(write)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            folder = self.folder or tempfile.gettempdir()
            raise GfnetError(f"cannot keep scratch files in {folder}: {error}") from error


@contextmanager
def open_store(ranks: "Ranks", out: Path | None) -> Iterator[Store]:
    """A store whose files lie on the disk of `out`, and are removed afterwards. Every rank calls this.

    A single process leaves no file, even if it is killed.
    """
    if out is not None and ranks.rank == 0:
        shutil.rmtree(out / SCRATCH, ignore_errors=True)  # a killed run's
    if ranks.size == 1:
        yield Store(ranks, None if out is None else nearest_existing(out))
        return

    folder = ranks.on_main_rank(lambda: _make_shared_folder(out))
    try:
        is_visible = ranks.all_gather(folder.is_dir())
        if not all(is_visible):
            raise GfnetError(f"{folder.parent} must be on a file system that all ranks share")
        yield Store(ranks, folder)
        gc.collect()  # NFS cannot remove the folder while a rank maps a file in it
        ranks.all_gather(None)  # waits until every rank has let go
    finally:
        if ranks.rank == 0:
            shutil.rmtree(folder, ignore_errors=True)


def nearest_existing(folder: Path) -> Path:
    """The folder, or else the nearest one above it that exists."""
    candidates = [folder, *folder.absolute().parents]
    return next(path for path in candidates if path.exists())


def _make_shared_folder(out: Path | None) -> Path:
    if out is None:
        return Path(tempfile.mkdtemp(prefix=SCRATCH, dir=Path.cwd()))
    folder = out / SCRATCH
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
