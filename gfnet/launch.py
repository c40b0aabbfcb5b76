"""What a launcher tells a process. This needs no torch, so that a command can ask before it imports that."""

import os

VISIBLE = "CUDA_VISIBLE_DEVICES"
DEEPSPEED_LAUNCHER = "deepspeed.launcher.launch"  # the module that `deepspeed` runs on each machine


def launched() -> bool:
    """Whether `deepspeed` or `torchrun` started this process."""
    return {"RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()


def ranks_on_this_machine() -> int:
    return int(os.environ.get("LOCAL_SIZE") or os.environ.get("LOCAL_WORLD_SIZE") or 1)


def on_several_machines() -> bool:
    return launched() and int(os.environ["WORLD_SIZE"]) > ranks_on_this_machine()


def keep_to_the_users_gpus() -> None:
    """Undoes `deepspeed --num_gpus N`'s choice of GPUs 0 to N − 1, if the user's CUDA_VISIBLE_DEVICES names others.

    The user's list survives only in the environment that the launcher's two processes started with. Call this before
    anything touches CUDA.
    """
    if not launched() or not os.environ.get(VISIBLE):
        return
    import psutil

    try:
        launchers = psutil.Process().parents()[:2]
        if not launchers or DEEPSPEED_LAUNCHER not in launchers[0].cmdline():
            return
        users_list = launchers[0].environ().get(VISIBLE)
        if users_list is None and len(launchers) > 1:
            users_list = launchers[1].environ().get(VISIBLE)
    except psutil.Error:  # under pdsh the second is sshd, which is not ours to read
        return
    if users_list is None:
        return
    allowed = users_list.split(",")
    given = os.environ[VISIBLE].split(",")
    if not set(given) <= set(allowed):
        os.environ[VISIBLE] = ",".join(allowed[: len(given)])
