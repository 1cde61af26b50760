"""Which embedding to use. Importing this module loads no numerical library."""

from dataclasses import dataclass
from pathlib import Path

from lrp.errors import ConfigError

BACKENDS = ("static", "onnxruntime", "sentence-transformers", "synthetic")
MAX_SEQ_LEN = 8192


@dataclass(frozen=True)
class EmbeddingSpec:
    """How text becomes a vector.

    Attributes:
        backend: One of `BACKENDS`.
        model: A local file or folder, or a Hugging Face model name; None for the default.
        tokenizer: A ``tokenizer.json``, if it does not lie beside the model.
        max_seq_len: Most tokens that a transformer reads. `static` reads the whole view.
        batch_size: Most texts in one call of a sentence-transformers model.
        device: ``cpu``, ``auto``, ``cuda``, ``cuda:N`` or ``rocm``.
        strict_device: Refuse, rather than warn, when the work would land on the CPU instead.
    """

    backend: str = "static"
    model: str | Path | None = None
    tokenizer: str | Path | None = None
    max_seq_len: int = 512
    batch_size: int = 1
    device: str = "cpu"
    strict_device: bool = False

    @property
    def paths(self) -> tuple[str | Path | None, ...]:
        """What may be a local file or folder that is read."""
        return self.model, self.tokenizer

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise ConfigError(
                f"There is no embedding backend {self.backend!r}. Use {', '.join(BACKENDS)}."
            )
        if not 1 <= self.max_seq_len <= MAX_SEQ_LEN:
            raise ConfigError(f"max_seq_len is {self.max_seq_len}. Use 1 to {MAX_SEQ_LEN}.")
        if self.batch_size < 1:
            raise ConfigError(f"batch_size is {self.batch_size}. Use 1 or more.")
