"""What the tests run in other processes, which must be able to import it."""

import hashlib
import json
import math
import os
import resource
import signal
import threading
import time
import warnings
from contextlib import suppress
from functools import partial
from itertools import count

import torch
from pipeline.shops import successors
from planted import CATALOGS, FINDS, planted
from torch import nn
from torch.distributed import TCPStore

import sparrec
from sparrec.cli import main
from sparrec.errors import SparrecError
from sparrec.models.registry import model_class
from sparrec.progress import watching
from sparrec.training import checkpoint, loop
from sparrec.training.distributed import joined
from sparrec.training.launch import LOOPBACK, launch
from sparrec.training.phase import Phase
from sparrec.training.run import Run

SEQUENTIAL = {"layers": 1, "max_length": 8, "batch_size": 256, "learning_rate": 0.02}
METHODS = {
    "cog4rec": SEQUENTIAL | {"loss": "sampled", "negatives": 16},  # with sparse gradients
    "mfgan": SEQUENTIAL | {"adversarial": True},  # so that every phase runs
    "lsic": {"batch_size": 256, "adversarial": True},
    "lird": {"steps": 10, "batch_size": 32, "learning_rate": 0.01},
    "lara": {},
}


def fit(name, epochs, users=300, settings=None, **options):
    kind = model_class(name)
    pattern = FINDS[name]
    events, following = planted(pattern)
    log = sparrec.read(events.filter(events["user_id"] < users), CATALOGS.get(pattern))
    with warnings.catch_warnings(action="ignore"):
        model = kind(dim=16, epochs=epochs, **METHODS.get(name, {}) | (settings or {}))
        return model.fit(log, device="cpu", precision="fp32", progress=False, **options), following


def tiny(name, **options):
    return fit(name, 2, 40, {"lird": {"steps": 3}, "lara": {"batch_size": 16}}.get(name), **options)[0]


def hit_rate(model, following):
    return len(model.recommend(k=1, seen="hide").join(following, on=["user_id", "item_id"])) / len(following)


def digest(tree):
    """Of every bit in a tree of arrays."""
    text = json.dumps(tree, default=lambda array: array.tobytes().hex())
    return hashlib.sha256(text.encode()).hexdigest()


def course(model):
    """All that training produced, but for how long it took."""
    epochs = [[epoch | {"seconds": 0} for epoch in phase.epochs] for phase in model.record]
    return [digest(model.scorer.learned()), model.settings.model_dump_json(), epochs]


def killed(name, path, step, seconds):
    """Trains with a checkpoint after each epoch, until it is killed some seconds after that step."""
    checkpoint.COST_SHARE, steps = math.inf, count(1)
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGKILL))
    with watching(lambda: next(steps) == step and timer.start()):
        tiny(name, checkpoint=path, resume=True)
    timer.join()


def limited(arguments, most, errors, fatal=False):
    """A command that can write no file beyond `most` bytes. If that is `fatal`, it dies in the middle of the write."""
    os.dup2(errors.fileno(), 2)
    if fatal:
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
    main(arguments)


def launching(sender):
    launch(partial(_idle, sender), 2)


def _idle(sender):
    sender.send("running")
    time.sleep(300)


def on_node(launcher, rank, folder, listener, arguments):
    """One of two machines. The first holds the meeting point, as PyTorch's own would listen on every interface."""
    os.chdir(folder)
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    port = listener.getsockname()[1]
    hosting = {"is_master": True, "wait_for_workers": False, "multi_tenant": True}
    _store = None if rank else TCPStore(LOOPBACK, port, master_listen_fd=listener.detach(), **hosting)
    launcher(rank, port, arguments)


def under_torchrun(rank, port, arguments):
    from torch.distributed import run

    place = f"--nnodes 2 --nproc-per-node 1 --node-rank {rank} --master-addr {LOOPBACK} --master-port {port}"
    run.main([*place.split(), "--local-addr", LOOPBACK, "-m", "sparrec", *arguments])


def under_slurm(rank, port, arguments):
    """With the variables that srun sets, but without Slurm."""
    job = {"NNODES": 2, "NTASKS": 2, "STEP_NUM_TASKS": 2, "NTASKS_PER_NODE": 1, "JOB_ID": 1}
    task = {"NODEID": rank, "PROCID": rank, "LOCALID": 0}
    os.environ.update({f"SLURM_{name}": str(value) for name, value in (job | task).items()})
    os.environ.update(MASTER_ADDR=LOOPBACK, MASTER_PORT=str(port), TORCHELASTIC_USE_AGENT_STORE="True")
    main(arguments)


def together(folder):
    """Everything that two ranks are asked, in one launch. Each writes down what it saw."""
    process_group = joined("cpu")
    rank, seen = process_group.worker.rank, {}
    seen["gradients"] = _gradients(process_group)
    seen["decisions"] = _decisions(process_group)
    seen["strangers"] = _message(lambda: tiny("lara", seed=rank))
    seen["unwritable"] = _message(lambda: tiny("lara", checkpoint=folder / str(rank) / "absent" / "run"))
    seen["resumed"] = _resumed(folder / f"run{rank}")
    seen["reranked"] = _reranked()
    for name in [*METHODS, "irgan", "sasrec"]:
        seen[name] = _method(name, folder / f"{name}{rank}.sparrec")
    tiny("lara", devices=1).save(folder / f"own{rank}.sparrec")
    for name in list(METHODS)[rank::2]:
        seen[f"{name} alone"] = hit_rate(*fit(name, 4, devices=1))
    (folder / f"{rank}.json").write_text(json.dumps(seen))


def _method(name, path):
    epochs, end_epoch = [], loop._PhaseLoop._end_epoch

    def noting(self):
        """Before rank 0's weights are copied to the others, which would hide a drift."""
        epochs.append([self.phase.name, digest([weights.detach().numpy() for weights in self.parameters])])
        end_epoch(self)

    loop._PhaseLoop._end_epoch = noting
    model, following = fit(name, 4) if name in METHODS else fit(name, 1, 40)
    loop._PhaseLoop._end_epoch = end_epoch
    model.save(path)
    return {"epochs": epochs, "course": course(model), "hits": hit_rate(model, following)}


def _reranked():
    """Rank 0 alone trains the stage. The generator learns nothing, so the hits are the stage's."""
    events, following = successors()
    model = sparrec.MFGAN(dim=8, epochs=1, learning_rate=1e-6, initialisation="random", neighbours=0)
    with warnings.catch_warnings(action="ignore"):
        model.fit(sparrec.read(events), device="cpu", precision="fp32", progress=False)
    return {"reranker": digest(model.scorer.reranker.to_tree()), "hits": hit_rate(model, following)}


def _gradients(process_group):
    rank = process_group.worker.rank
    shared, lone, unused, table, rare = (nn.Parameter(torch.zeros(4, 1)) for _ in range(5))
    loss = (1 + 2 * rank) * shared.sum()
    loss += nn.functional.embedding(torch.tensor([[0, 1, 1], [1]][rank]), table, sparse=True).sum()
    if rank:
        loss += lone.sum() + nn.functional.embedding(torch.tensor([3]), rare, sparse=True).sum()
    loss.backward()
    process_group.average_gradients([shared, lone, unused, table, rare])
    means = [weights.grad.to_dense().flatten().tolist() for weights in (shared, lone, table, rare)]
    return {"means": means, "unused": unused.grad, "rows": table.grad.indices().tolist()}


class _Scaled(nn.Linear):
    def forward(self, scale):
        return {"loss": self.weight.sum() * scale}


def _decisions(process_group):
    """Rank 1 would decide otherwise each time, if it decided alone."""
    rank = process_group.worker.rank

    def train(scales=(1, 1), validate=None, **options):
        line = _Scaled(1, 1)
        phase = Phase("p", line, lambda: [torch.optim.SGD(line.parameters())], lambda _: scales, 4, validate, 1)
        record = loop.Trainer(Run(device="cpu", progress=False, process_group=process_group, **options)).train(phase)
        return [record.stopped_by, record.steps]

    return [
        train(validate=iter([[2, 1], [1, 2, 3, 4]][rank]).__next__),
        train(time_limit=[1e-9, 1e9][rank]),
        train(time_limit=[1e9, 1e-9][rank]),
        _message(lambda: train((1, [1, math.nan][rank]))),
    ]


def _resumed(path):
    """In DDPG each rank has visitors and a replay memory of its own."""
    checkpoint.COST_SHARE, settings, plays = math.inf, {"learner": "ddpg", "steps": 3}, count(1)

    def interrupt(phase, score):
        if phase == "play" and next(plays) == 2:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        fit("lird", 2, 40, settings, checkpoint=path, on_epoch=interrupt)
    steps = count()
    with watching(lambda: next(steps)):
        resumed = fit("lird", 2, 40, settings, checkpoint=path, resume=True)[0]
    return {"steps": next(steps), "courses": [course(resumed), course(fit("lird", 2, 40, settings)[0])]}


def _message(work):
    try:
        work()
    except SparrecError as error:
        return str(error)
    return None
