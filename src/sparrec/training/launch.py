"""Runs a job in several processes on this machine, as torchrun would, but with one plain message if it fails.

PyTorch's `elastic_launch` would save little: the loopback store, the ranks' errors and their end with a killed launcher
would still be done here, and it logs failures by itself and keeps the caller's signal handlers replaced.
"""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import torch
from torch.distributed import TCPStore

from sparrec.errors import InputError, SparrecError, TrainingError
from sparrec.spelling import option
from sparrec.training.distributed import PeerLostError, how_to_resume

LOOPBACK = "127.0.0.1"
GRACE_SECONDS = 5  # for the process that failed first to be heard from


def processes() -> Any:
    """Where it is safe, PyTorch is imported once for all processes, which then share that memory."""
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "lightning_fabric"])
    return context


def launch(job: Callable[[], None], count: int) -> None:
    """Each rank calls `job`, in which `fit` finds the others. None outlives this call, or this process."""
    if sys.platform == "win32":  # its PyTorch has no NCCL, and its store takes over no socket
        raise InputError(f"Several devices need Linux, which may be WSL, or macOS. Leave out {option('devices')}.")
    listener = socket.create_server((LOOPBACK, 0))  # PyTorch's own would listen on every interface
    port = listener.getsockname()[1]
    store = TCPStore(LOOPBACK, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
    shared = {
        "OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count)),
        "GLOO_SOCKET_IFNAME": next((name for _, name in socket.if_nameindex() if name in ("lo", "lo0")), ""),
        **os.environ,
        "MASTER_ADDR": LOOPBACK,
        "MASTER_PORT": str(store.port),
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count),
        "GROUP_RANK": "0",
        "TORCHELASTIC_RUN_ID": "sparrec",
        "TORCHELASTIC_USE_AGENT_STORE": "True",
    }
    context = processes()
    workers: dict[Connection, BaseProcess] = {}
    try:
        for rank in map(str, range(count)):
            reports, sender = context.Pipe(duplex=False)
            environment = shared | {"RANK": rank, "LOCAL_RANK": rank}
            process = context.Process(target=_worker, args=(job, environment, sender), name=f"rank {rank}")
            process.start()
            workers[reports] = process
            sender.close()
        _monitor(workers)
    finally:
        for process in workers.values():
            process.kill()
        for reports, process in workers.items():
            process.join()
            reports.close()


def _monitor(workers: dict[Connection, BaseProcess]) -> None:
    """Raises the error that began a failure, rather than those that it caused in the other processes."""
    running, caused = dict(workers), None
    while running and (ready := wait(running, GRACE_SECONDS if caused else None)):
        for reports in [reports for reports in running if reports in ready]:
            process = running.pop(reports)
            try:
                error = reports.recv()
            except EOFError:
                error = _exit_error(process)
            if isinstance(error, PeerLostError):
                caused = error
            elif error:
                raise error
    if caused:
        raise caused
    for process in workers.values():
        process.join(GRACE_SECONDS)


def _exit_error(process: BaseProcess) -> TrainingError:
    process.join()
    code = process.exitcode or 0
    how = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"ended with status {code}"
    hint = " It may have run out of memory." if code == -9 else ""
    return TrainingError(f"The process of {process.name} {how}, so training stopped.{hint} {how_to_resume()}")


def _worker(job: Callable[[], None], environment: dict[str, str], reports: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the launcher, which then ends all
    threading.Thread(target=_exit_with_launcher, daemon=True).start()
    os.environ.update(environment)
    torch.set_num_threads(int(environment["OMP_NUM_THREADS"].partition(",")[0]))
    error = None
    try:
        job()
    except SparrecError as raised:
        error = raised
    except Exception:
        error = TrainingError(f"The process of rank {environment['RANK']} failed.\n{traceback.format_exc()}")
    sys.stdout.flush()
    reports.send(error)


def _exit_with_launcher() -> None:
    if launcher := multiprocessing.parent_process():
        launcher.join()
        os._exit(1)
