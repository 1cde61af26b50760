"""The onnxruntime backend: a transformer encoder reads every request."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime

from lrp.dialects.request import Request
from lrp.errors import InputError
from lrp.features.devices import choose_device
from lrp.features.embedder import Embedder, Tokens, scaled
from lrp.features.types import Ids, Singles

# ONNX Runtime replaced its ROCm provider with MIGraphX in 1.23.
_PROVIDERS = {
    "CUDAExecutionProvider": "cuda",
    "ROCMExecutionProvider": "rocm",
    "MIGraphXExecutionProvider": "rocm",
}
_CURE = "Install ONNX Runtime's build for that GPU (such as onnxruntime-gpu), or use cpu."


class Encoder:
    """An ONNX text encoder on one device. On the CPU it uses one thread."""

    def __init__(self, model: bytes, *, device: str, strict_device: bool) -> None:
        offered = {_PROVIDERS.get(name): name for name in onnxruntime.get_available_providers()}
        self.device, number = choose_device(
            device, [*filter(None, offered)], strict=strict_device, cure=_CURE
        )
        providers: list[Any] = ["CPUExecutionProvider"]
        if self.device != "cpu":
            providers.insert(0, (offered[self.device], {"device_id": number}))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(model, options, providers=providers)
        except Exception:  # its errors share no base class
            raise InputError("The embedding model is not a self-contained ONNX file.") from None
        if self.device != "cpu" and offered[self.device] not in self._session.get_providers():
            # The provider is installed but found no GPU, and the session fell back by itself.
            self.device, _ = choose_device(device, (), strict=strict_device, cure=_CURE)
        self._inputs = {node.name for node in self._session.get_inputs()}

    def __call__(self, ids: Ids, *, pooling: str = "mean") -> Singles:
        """Return one vector for each row of equally many token ids."""
        known = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        try:
            output = self._session.run(None, {name: known[name] for name in self._inputs})[0]
        except Exception:
            raise InputError(
                f"The embedding model cannot read {ids.shape[1]} tokens. Check that it is a text "
                "encoder, that the tokenizer is its own, and that --max-seq-len is not too large."
            ) from None
        if output.ndim == 3:
            output = output[:, 0] if pooling == "cls" else output.mean(axis=1)
        return np.array(output, np.float32)


class OnnxEmbedder(Embedder):
    """Embeds the task, with as much of its context as fits.

    Texts are never batched: a quantised model scales its activations over the whole batch, so a
    request's features would depend on its neighbours.
    """

    def __init__(
        self,
        files: Mapping[str, bytes],
        *,
        max_seq_len: int,
        pooling: str,
        device: str = "cpu",
        strict_device: bool = False,
    ) -> None:
        self._max_seq_len, self._pooling = max_seq_len, pooling
        self._tokens = Tokens(files["tokenizer.json"])
        self._before, self._after = (np.array(ids, np.int64) for ids in self._tokens.frame())
        self._encoder = Encoder(files["model.onnx"], device=device, strict_device=strict_device)
        self.device = self._encoder.device
        self.width = len(self.read(Request(task="a " * max_seq_len))[0])

    def read(self, request: Request) -> tuple[Singles, Ids]:
        task = self._tokens.ids(request.task)
        room = max(self._max_seq_len - len(self._before) - len(self._after), 1)
        kept = task
        if len(task) > room:
            kept = np.concatenate((task[: room // 2], task[len(task) - room + room // 2 :]))
        context = self._tokens.ids(request.context)[::-1][: room - len(kept)][::-1]
        ids = np.concatenate((self._before, context, kept, self._after))
        return scaled(self._encoder(ids[None], pooling=self._pooling)[0]), task
