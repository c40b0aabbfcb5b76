"""What a launcher tells a process. This needs no torch, so that a command can ask before it imports that."""

import os

VISIBLE = "CUDA_VISIBLE_DEVICES"
DEEPSPEED_LAUNCHER = "deepspeed.launcher.launch"  # the module that `deepspeed` runs on each machine


def launched() -> bool:
    """Whether `deepspeed` or `torchrun` started this process."""
    return {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()


def ranks_on_this_machine() -> int:
    """The number of processes that the launcher started here, or 1 without a launcher."""
    from_deepspeed = os.environ.get("LOCAL_SIZE")
    from_torchrun = os.environ.get("LOCAL_WORLD_SIZE")
    return int(from_deepspeed or from_torchrun or 1)


def on_several_machines() -> bool:
    """Whether some ranks of this run are on another machine."""
    return launched() and int(os.environ["WORLD_SIZE"]) > ranks_on_this_machine()


def keep_to_the_users_gpus() -> None:
    """Undoes `deepspeed --num_gpus N`'s choice of GPUs 0 to N − 1, if the user's CUDA_VISIBLE_DEVICES names others.

    The user's list survives only in the environment that the launcher's two processes started with. Call this before
    anything touches CUDA.
    """
    if not launched() or not os.environ.get(VISIBLE):
        return
    users_list = _visible_to_deepspeed()
    if users_list is None:
        return
    allowed = users_list.split(",")
    given = os.environ[VISIBLE].split(",")
    if not set(given) <= set(allowed):
        os.environ[VISIBLE] = ",".join(allowed[: len(given)])


def _visible_to_deepspeed() -> str | None:
    """The CUDA_VISIBLE_DEVICES that `deepspeed` was started with, if it launched this process."""
    import psutil

    try:
        launchers = psutil.Process().parents()[:2]
        if not launchers or DEEPSPEED_LAUNCHER not in launchers[0].cmdline():
            return None
        for launcher in launchers:
            environment = launcher.environ()
            if VISIBLE in environment:
                return environment[VISIBLE]
    except psutil.Error:  # under pdsh the second is sshd, which is not ours to read
        return None
    return None
