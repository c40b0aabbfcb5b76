"""Parses the shards that have no columns to read one by one: JSON Lines a block at a time, and any other whole."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import pyarrow

from gfnet.errors import GfnetError
from gfnet.io.formats.archives import largest_readable
from gfnet.io.formats.arrow import read_parquet
from gfnet.io.formats.decoding import decode
from gfnet.io.formats.delimited import read_delimited
from gfnet.io.formats.records import is_from_a_tool, parse_values, plain_table, records_within, table_of_records
from gfnet.io.formats.sources import JSON_SUFFIXES
from gfnet.io.formats.table import Options, Table, normalise_name
from gfnet.io.shards.names import Shard

BLOCK_BYTES = 2**22
USUAL_ENCODING = "UTF-8"  # a guess could differ from one shard or block to the next


def parse_shard(shard: Shard, options: Options) -> Iterator[Table]:
    """The shard's rows in order, as tables that each know their `first_row`. An empty shard gives none."""
    source = str(shard.path)
    if shard.format in JSON_SUFFIXES:
        first_row = 1
        for records in _record_blocks(shard, options):
            yield plain_table(source, records, options, first_row)
            first_row += len(records)
        return

    data = _whole(shard, _blocks(shard))
    if shard.format == ".parquet":
        yield read_parquet(source, data)
        return
    text = decode(source, data, options.encoding or USUAL_ENCODING)
    if text.strip():
        yield read_delimited(source, text, options)


def are_exports(shards: list[Shard], options: Options) -> bool:
    """Whether a labelling tool wrote the shards, as far as their first records show."""
    if not all(shard.format in JSON_SUFFIXES for shard in shards):
        return False
    first_records = next(_all_record_blocks(shards, options), [])
    return bool(first_records) and is_from_a_tool(first_records)


def parse_exports(source: str, shards: list[Shard], options: Options) -> Table:
    """A labelling tool's shards as one table, since what a record means depends on all the others."""
    records = chain.from_iterable(_all_record_blocks(shards, options))
    return table_of_records(source, list(records), options)


def _all_record_blocks(shards: list[Shard], options: Options) -> Iterator[list[Any]]:
    for shard in shards:
        yield from _record_blocks(shard, options)


def _record_blocks(shard: Shard, options: Options) -> Iterator[list[Any]]:
    """The records of a JSON shard, in lists of which none is empty."""
    source = str(shard.path)
    first_line = 1
    for block in _json_blocks(shard):
        text = decode(source, block, options.encoding or USUAL_ENCODING, first_line)
        records = parse_values(source, text, first_line)
        if len(records) == 1 and first_line == 1 and _may_hold_records(records[0], shard, options):
            records = records_within(source, records[0])
        if records:
            yield records
        first_line += text.count("\n")


def _may_hold_records(value: Any, shard: Shard, options: Options) -> bool:
    """Tells a whole table from the only record of a short shard."""
    if isinstance(value, list):
        return shard.format == ".json" or all(isinstance(item, dict) for item in value)
    if shard.format != ".json" or not isinstance(value, dict):
        return False
    names_of_strings = (normalise_name(name) for name, cell in value.items() if isinstance(cell, str))
    return options.known_names.isdisjoint(names_of_strings)


def _json_blocks(shard: Shard) -> Iterator[bytes]:
    """Runs of whole lines if the first line is a value by itself, and otherwise the whole file."""
    blocks = _blocks(shard)
    first = next(blocks, b"")
    blocks = chain([first], blocks)
    first_line, _, _ = first.lstrip().partition(b"\n")
    if not _is_json(first_line):
        yield _whole(shard, blocks)
        return

    unfinished: list[bytes] = []  # the start of a line
    for block in blocks:
        lines, line_feed, rest = block.rpartition(b"\n")
        if line_feed:
            yield b"".join([*unfinished, lines, line_feed])
            unfinished = []
        unfinished.append(rest)
        _check_fits(shard, len(unfinished))
    yield b"".join(unfinished)


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        return False
    return True


def _blocks(shard: Shard) -> Iterator[bytes]:
    """The file's bytes, decompressed."""
    try:
        with shard.path.open("rb") as file, pyarrow.input_stream(file, shard.compression) as stream:
            while block := stream.read(BLOCK_BYTES):
                yield block
    except (pyarrow.ArrowException, OSError) as error:
        raise GfnetError(f"cannot read {shard.path}: {error}") from error


def _whole(shard: Shard, blocks: Iterable[bytes]) -> bytes:
    kept = []
    for block in blocks:
        kept.append(block)
        _check_fits(shard, len(kept))
    return b"".join(kept)


def _check_fits(shard: Shard, blocks: int) -> None:
    if blocks > 1 and blocks * BLOCK_BYTES > largest_readable():
        raise GfnetError(f"{shard.path} is too large to read into memory here; save it as JSON Lines or Parquet")
