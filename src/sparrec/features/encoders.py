"""Pretrained networks that turn a picture or a text into an embedding. They load only when there is work for them."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sparrec.errors import InputError
from sparrec.features.extras import require
from sparrec.features.pictures import Place, decoded

SIDE, MAX_ASPECT = 512, 2  # of a picture as it is handed to the network's own preprocessing
MAX_TOKENS = 256


class Encoder(ABC):
    medium: ClassVar[str]
    default: ClassVar[str]
    batch: ClassVar[int]

    def __init__(self, model: Place | None = None, device: str = "cpu", revision: str | None = None) -> None:
        """`model` is a name on the Hugging Face hub, or a folder. `revision` asks for weights that were used before."""
        require(self.medium)
        folder = Path(model or self.default)
        self.device, self._local = device, folder.is_dir()
        self.name = str(folder.resolve() if self._local else model or self.default)
        with self._loading():
            self.revision = _digest(folder) if self._local else revision or _commit(self.name)
        if revision not in (None, self.revision):
            raise InputError(f"The network in {self.name} has changed since training. Put it back, or train anew.")

    def __call__(self, inputs: list[Any]) -> np.ndarray:
        """An embedding of length 1 for each of these prepared inputs."""
        with torch.inference_mode():
            return functional.normalize(self._encode(inputs), dim=1).cpu().numpy()

    @abstractmethod
    def prepare(self, content: bytes) -> Any: ...

    @abstractmethod
    def _encode(self, inputs: list[Any]) -> Tensor: ...

    @cached_property
    def _network(self) -> Any:
        """Only safetensors weights are read, and no code that comes with them is run."""
        with torch.random.fork_rng(devices=[]):
            network, info = self._load("AutoModel", use_safetensors=True, dtype=torch.float32, output_loading_info=True)
        if lacking := sorted(name for name in info["missing_keys"] if "pooler" not in name):
            raise InputError(f"{self.name} lacks some of its weights, such as {lacking[0]}. Name another network.")
        return network.to(self.device).eval()

    def _load(self, loader: str, **options: Any) -> Any:
        import transformers

        revision = None if self._local else self.revision
        with self._loading(), _quiet():
            load = getattr(transformers, loader).from_pretrained
            return load(self.name, revision=revision, trust_remote_code=False, **options)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # the hub, its HTTP client and transformers each have errors of their own
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise InputError(
                f"Cannot use {self.name!r} to encode {self.medium}s ({cause}). Name a model on the Hugging Face hub, "
                f"such as {self.default}, or, without a connection, a folder that holds one as safetensors."
            ) from error


class PictureEncoder(Encoder):
    medium, default, batch = "picture", "facebook/dinov2-small", 16

    def prepare(self, content: bytes) -> Any:
        picture = decoded(content, SIDE)
        # Networks scale up the shorter side, which would make a banner or a rule enormous.
        least = max(*picture.size, 8) // MAX_ASPECT
        return picture.resize((max(picture.width, least), max(picture.height, least)))

    @cached_property
    def _processor(self) -> Any:
        return self._load("AutoImageProcessor", backend="pil")

    def _encode(self, inputs: list[Any]) -> Tensor:
        with self._loading():
            pixels = self._processor(images=inputs, return_tensors="pt")["pixel_values"].to(self.device)
            network = getattr(self._network, "vision_model", self._network)  # CLIP has a text half too
            states = network(pixel_values=pixels).last_hidden_state
        # A classifier's checkpoint may lack the pooling layer's weights, so that layer is never used.
        if states.ndim == 4:
            return states.mean((2, 3))
        has_class_token = any(name.endswith(("cls_token", "class_embedding")) for name in network.state_dict())
        return states[:, 0] if has_class_token else states.mean(1)


class TextEncoder(Encoder):
    medium, default, batch = "text", "sentence-transformers/all-MiniLM-L6-v2", 32

    def prepare(self, content: bytes) -> str:
        return content.decode()

    @cached_property
    def _tokenizer(self) -> Any:
        return self._load("AutoTokenizer")

    def _encode(self, inputs: list[Any]) -> Tensor:
        with self._loading():
            longest = min(MAX_TOKENS, self._tokenizer.model_max_length)
            tokens = self._tokenizer(inputs, padding=True, truncation=True, max_length=longest, return_tensors="pt")
            states = self._network(**tokens.to(self.device)).last_hidden_state
        real = tokens["attention_mask"].unsqueeze(2)
        return (states * real).sum(1) / real.sum(1).clamp(min=1)


def _commit(name: str) -> str:
    """The revision that is on this machine, or else the hub's newest."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json")
    return Path(config if isinstance(config, str) else hf_hub_download(name, "config.json")).parent.name


def _digest(folder: Path) -> str:
    if not (folder / "config.json").is_file():
        raise FileNotFoundError("it has no config.json")
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.suffix in (".json", ".safetensors", ".txt", ".model"):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@contextmanager
def _quiet() -> Iterator[None]:
    """Without a bar for reading weights, or the report on a classifier's head, which is left out on purpose."""
    from transformers.utils import logging

    level = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging.set_tqdm_hook(hook)
