"""Arrays as large as the corpus: written a block at a time, then mapped into memory, which the system can take back."""

import gc
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from gfnet.data.ragged import Ragged, cut, offsets_of
from gfnet.distributed import ALONE, Ranks
from gfnet.errors import GfnetError

SCRATCH = ".gfnet-scratch"
BLOCK_WORDS = 2**18, 2**20  # the least and the most, with each document counted as longer by this:
DOCUMENT_WORDS = 128
PAGE = 2**16  # bytes: the largest memory page of x86, Arm and Power servers

Pieces = Iterable[Sequence[np.ndarray]]  # each has a block of every column


class _Column(NamedTuple):
    file: IO[bytes]
    dtype: np.dtype
    shape: tuple[int, ...]

    def mapped(self) -> np.ndarray:
        if not np.prod(self.shape):
            return np.empty(self.shape, self.dtype)
        return np.asarray(np.memmap(self.file, self.dtype, "r+", shape=self.shape))


class Store:
    def __init__(self, ranks: Ranks = ALONE, folder: Path | None = None) -> None:
        """With several ranks, the folder is one that they share."""
        self.ranks, self.folder, self._files = ranks, folder, 0

    def blocks(self, rows: np.ndarray, documents: Ragged) -> list[np.ndarray]:
        """This rank's share of the rows, in at least one block. The blocks are the same for any number of ranks."""
        costs = documents.offsets[rows + 1] - documents.offsets[rows] + DOCUMENT_WORDS
        blocks = cut(rows, costs, int(np.clip(costs.sum() // 256, *BLOCK_WORDS)))
        first, last = (-(-len(blocks) * rank // self.ranks.size) for rank in (self.ranks.rank, self.ranks.rank + 1))
        return blocks[first:last] or [rows[:0]]

    def own(self, pieces: Pieces) -> list[np.ndarray]:
        """The columns, whole, for this rank alone. There is at least one piece. The files have no names."""
        with self._spooled(pieces) as columns:
            return [column.mapped() for column in columns]

    def join(self, pieces: Pieces) -> list[np.ndarray]:
        """The columns of all ranks, one after the other, for all to read. A rank reads only the pages that it needs."""
        if self.ranks.size == 1:
            return self.own(pieces)
        with self._spooled(pieces) as columns:
            counts = np.array(self.ranks.all_gather([column.shape[0] for column in columns]))
            return [self._joined(column, offsets_of(own)) for column, own in zip(columns, counts.T, strict=True)]

    def join_rows(self, blocks: Iterable[Ragged]) -> Ragged:
        return self.ragged(*self.join((block.values, block.lengths) for block in blocks))

    def ragged(self, values: np.ndarray, lengths: np.ndarray) -> Ragged:
        return Ragged(values, *self.own([[offsets_of(lengths)]]))

    @contextmanager
    def _spooled(self, pieces: Pieces) -> Iterator[list[_Column]]:
        columns: list[_Column] = []
        with self._writing(), ExitStack() as files:
            for piece in pieces:
                for array in piece[len(columns) :]:
                    new = files.enter_context(tempfile.TemporaryFile(dir=self.folder))
                    columns.append(_Column(new, array.dtype, (0, *array.shape[1:])))
                for number, ((file, dtype, shape), array) in enumerate(zip(columns, piece, strict=True)):
                    file.write(np.ascontiguousarray(array, dtype).ravel().view(np.uint8).data)
                    file.flush()
                    columns[number] = _Column(file, dtype, (shape[0] + len(array), *shape[1:]))
            yield columns

    def _joined(self, column: _Column, offsets: np.ndarray) -> np.ndarray:
        """The ranks' parts of a column in one file, where rank r has the rows from `offsets[r]`."""
        assert self.folder is not None
        self._files += 1
        path, row_bytes = self.folder / str(self._files), column.dtype.itemsize * int(np.prod(column.shape[1:]))
        if len(set(self.ranks.all_gather(column.dtype))) > 1:
            raise TypeError("the ranks' columns differ in type")

        self._write_whole_pages(path, column.file, (offsets * row_bytes).tolist())
        with path.open("rb+") as file:
            return _Column(file, column.dtype, (int(offsets[-1]), *column.shape[1:])).mapped()

    def _write_whole_pages(self, path: Path, part: IO[bytes], bounds: list[int]) -> None:
        """Copies each rank's part to the bytes from `bounds[rank]`, in such a way that no two ranks write one page.

        An NFS client writes back whole pages, and would zero a neighbour's bytes in them. So a page is written by the
        rank that has its first byte, to which the others hand their *heads*: their bytes before a page begins.
        """
        rank = self.ranks.rank
        part.seek(0)
        heads = self.ranks.all_gather(part.read(-bounds[rank] % PAGE))
        begins_a_page = [start + len(head) < end for head, (start, end) in zip(heads, pairwise(bounds), strict=True)]

        def write() -> None:
            with self._writing(), os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as shared:
                if not begins_a_page[rank]:
                    return
                shared.seek(bounds[rank] + len(heads[rank]))
                shutil.copyfileobj(part, shared)
                for later in range(rank + 1, self.ranks.size):
                    shared.write(heads[later])
                    if begins_a_page[later]:
                        break

        self.ranks.on_all_ranks(write)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise GfnetError(f"cannot keep scratch files in {self.folder or tempfile.gettempdir()}: {error}") from error


@contextmanager
def open_store(ranks: Ranks, out: Path | None) -> Iterator[Store]:
    """Keeps its files on the disk of `out`. One process leaves none, even if it is killed."""
    if out is not None and ranks.rank == 0:
        shutil.rmtree(out / SCRATCH, ignore_errors=True)  # a killed run's
    if ranks.size == 1:
        yield Store(ranks, out and next(path for path in (out, *out.absolute().parents) if path.exists()))
        return

    def make() -> Path:
        if out is None:
            return Path(tempfile.mkdtemp(prefix=SCRATCH, dir=Path.cwd()))
        (out / SCRATCH).mkdir(0o700, parents=True, exist_ok=True)
        return out / SCRATCH

    folder = ranks.on_main_rank(make)
    try:
        if not all(ranks.all_gather(folder.is_dir())):
            raise GfnetError(f"{folder.parent} must be on a file system that all ranks share")
        yield Store(ranks, folder)
        gc.collect()  # NFS cannot remove the folder while a rank maps a file in it
        ranks.all_gather(None)
    finally:
        if ranks.rank == 0:
            shutil.rmtree(folder, ignore_errors=True)
