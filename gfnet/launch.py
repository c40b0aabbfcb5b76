"""What a launcher tells a process. This needs no torch, so that a command can ask before it imports that."""

import os


def launched() -> bool:
    """Whether `deepspeed` or `torchrun` started this process."""
    return {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()
