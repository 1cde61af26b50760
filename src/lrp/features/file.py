"""The Parquet file of `lrp featurize`."""

import base64
import io
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from safetensors import SafetensorError

from lrp.core.files import write_atomic
from lrp.errors import InputError
from lrp.features.builder import FEATURE_VERSIONS, Featurizer
from lrp.features.finder import TaskFinder
from lrp.features.scalars import SCALAR_NAMES, SCRIPT_NAMES
from lrp.features.types import GRAM_BUCKETS, Features, offsets_of

_GRAMS = "ngram_buckets"
_FINDER, _WRAPPED = "lrp.finder", "wrapped_traffic"
_OWN = ("feature_version", "embedding_kind", "embedding_fingerprint", _GRAMS, *SCALAR_NAMES)


class FeatureFile(NamedTuple):
    """Features, the columns that were written beside them, and what made the embedding."""

    features: Features
    columns: dict[str, NDArray[Any]]
    kind: str
    fingerprint: str
    finder: TaskFinder | None


def write_features(
    path: Path, features: Features, columns: Mapping[str, Any], *, featurizer: Featurizer
) -> None:
    """Write a row per request, owner-only: the n-grams come close to being the text."""
    numbers = [*features.embedding.T, *features.scalars.T]
    grams, offsets = pl.Series(features.grams), pl.Series(features.offsets)
    spans = pl.DataFrame({"start": offsets[:-1], "length": offsets.diff()[1:]})
    language = features.scalars[:, SCALAR_NAMES.index("lang_id")].astype(int)
    table = pl.DataFrame(
        {
            **dict(zip(featurizer.feature_names, numbers, strict=True)),
            _GRAMS: pl.Series(
                [grams.slice(*span) for span in spans.iter_rows()], dtype=pl.List(pl.Int32)
            ),
            **{name: np.asarray(values).tolist() for name, values in columns.items()},
            "language": np.array(SCRIPT_NAMES)[language],
        }
    ).with_columns(
        feature_version=pl.lit(featurizer.version),
        embedding_kind=pl.lit(featurizer.kind),
        embedding_fingerprint=pl.lit(featurizer.fingerprint),
    )
    data, metadata = io.BytesIO(), {}
    if finder := featurizer.finder:
        metadata[_FINDER] = base64.b64encode(zlib.compress(finder.to_bytes())).decode()
        wrapped = bool(finder.template or finder.other_words.any())
        table = table.with_columns(pl.lit(wrapped).alias(_WRAPPED))
    table.write_parquet(data, metadata=metadata)
    write_atomic(path, data.getvalue(), private=True)


def read_features(path: Path) -> FeatureFile:
    """Read what `write_features` wrote."""
    cure = "Make it again with `lrp featurize`."
    try:
        with path.open("rb") as file:
            table = pl.read_parquet(file)
        with path.open("rb") as file:
            stored = pl.read_parquet_metadata(file).get(_FINDER)
    except pl.exceptions.PolarsError:
        raise InputError(f"{path} is not a Parquet file of features. {cure}") from None
    if missing := [name for name in ("emb_000", *_OWN) if name not in table.columns]:
        raise InputError(f"{path} has no column {missing[0]}. {cure}")
    if table.is_empty():
        raise InputError(f"{path} holds no requests. {cure}")
    if not set(table["feature_version"]) <= set(FEATURE_VERSIONS):
        raise InputError(f"{path} was made by a version of lrp with other features. {cure}")
    if table["embedding_fingerprint"].n_unique() > 1:
        raise InputError(f"{path} mixes the rows of different embeddings. {cure}")
    embedding = [name for name in table.columns if name.startswith("emb_")]
    try:
        features = _features_of(table, embedding)
        finder = _finder_of(stored) if table["feature_version"][0] > 1 else None
    except (pl.exceptions.PolarsError, ValueError, zlib.error, SafetensorError):
        raise InputError(f"{path} holds empty or impossible feature values. {cure}") from None
    columns = {column.name: column.to_numpy() for column in table.drop(*embedding, *_OWN)}
    # Another tool may drop the metadata. That loses nothing if no wrapping was found.
    if columns.pop(_WRAPPED, np.zeros(1)).any() and not stored:
        raise InputError(f"{path} has lost the metadata that says how to read requests. {cure}")
    made_by = table["embedding_kind"][0], table["embedding_fingerprint"][0]
    return FeatureFile(features, columns, *made_by, finder)


def _finder_of(stored: str | None) -> TaskFinder:
    return (
        TaskFinder.from_bytes(zlib.decompress(base64.b64decode(stored))) if stored else TaskFinder()
    )


def _features_of(table: pl.DataFrame, embedding: list[str]) -> Features:
    vectors, scalars = (
        table.select(names).cast(pl.Float32).to_numpy(order="c")
        for names in (embedding, SCALAR_NAMES)
    )
    lists = table[_GRAMS].cast(pl.List(pl.Int32))
    grams = lists.explode(empty_as_null=False).drop_nulls().to_numpy()
    offsets = offsets_of(lists.list.len().fill_null(0).to_numpy())
    in_range = (scalars >= 0).all() and ((grams >= 0) & (grams < GRAM_BUCKETS)).all()
    finite = np.isfinite(vectors).all() and np.isfinite(scalars).all()
    if not (in_range and finite and offsets[-1] == len(grams)):
        raise ValueError
    return Features(vectors, scalars, grams, offsets)
