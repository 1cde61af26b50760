"""Lay the training requests out, without their outcomes: folds, frame, landmarks and n-grams."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from lrp.core.arrays import Floats
from lrp.features.scalars import LEARNED_SCALARS
from lrp.features.types import GRAM_BUCKETS, Features, Ids, Singles, offsets_of
from lrp.model.space import Arrays, Frame, Landmarks, novelty_signs

FOLDS = 5
MAX_LANDMARKS = 512
MAX_TOPICS = 16
# Nothing is kept of a landmark or an n-gram that fewer sessions share, so that the words of one
# request cannot be read back from a bundle.
LANDMARK_SESSIONS = 4
GRAM_SESSIONS = 5

_SCALAR_WEIGHT = 0.7
_LEAST_TEXT_SPREAD = 0.3
_LEAST_SCALAR_SPREAD = 0.25
_SCALAR_REACH = 4.0
# For each sign of `novelty_signs`: the percentile at which novelty is 1, and the least such level.
_FAMILIAR_SHARES = 0.975, 0.995
_LEAST_FAMILIAR = 0.4, 0.35
_SAME_TOPIC = 0.1
_SAMPLE = 32_768
_CHUNK = 8192


@dataclass(frozen=True)
class Wording:
    """The n-grams of some training texts.

    Attributes:
        folds: Each text's inner fold. A session lies in one fold.
        shared_by: For every n-gram bucket, the number of sessions that have it.
        buckets: Those that enough sessions share; `rarity` is the idf of each.
    """

    features: Features
    folds: Ids
    shared_by: Ids
    buckets: NDArray[np.int32]
    rarity: Singles

    @staticmethod
    def of(features: Features, session: Ids, folds: Ids) -> "Wording":
        """Count the n-grams; `session` numbers the sessions from 0."""
        shared_by = _count_sessions(features, session)
        buckets = np.flatnonzero(shared_by >= GRAM_SESSIONS).astype(np.int32)
        rarity = np.log((session.max() + 2) / shared_by[buckets]).astype(np.float32)
        return Wording(features, folds, shared_by, buckets, rarity)


@dataclass(frozen=True)
class Layout(Wording):
    """The training requests as both learners see them.

    Attributes:
        novelty: As a fresh request would score, since a request's own fold is left out.
    """

    frame: Frame
    landmarks: Landmarks
    landmark_topics: Ids
    familiar: Floats
    novelty: Floats
    topic: Ids

    def arrays(self) -> Arrays:
        """Return the part of a `Predictor` that does not depend on outcomes."""
        return {
            "frame": np.array(self.frame),
            "landmarks": self.landmarks.points,
            "topics": self.landmark_topics,
            "familiar": self.familiar,
            "buckets": self.buckets,
        }

    def points(self, rows: NDArray[Any] | slice) -> Singles:
        """Return the points of some requests."""
        return self.frame.points(self.features.embedding[rows], self.features.scalars[rows])


def chunks(rows: Ids) -> Iterator[Ids]:
    """Yield few enough rows at a time that working memory does not grow with the table."""
    return (rows[start : start + _CHUNK] for start in range(0, len(rows), _CHUNK))


def sparse_rows(
    values: NDArray[Any], columns: NDArray[np.int32], offsets: Ids, width: int
) -> sparse.csr_array:
    """Wrap the arrays without a copy, which SciPy would make to match 64-bit offsets."""
    narrow = offsets.astype(np.int32) if offsets[-1] < 2**31 else offsets
    return sparse.csr_array((values, columns, narrow), shape=(len(offsets) - 1, width))


def inner_folds(session: Ids, random: np.random.Generator) -> Ids:
    """Return each request's inner fold; `session` numbers the sessions from 0."""
    return random.permutation(int(session.max()) + 1)[session] % FOLDS


def lay_out(features: Features, sessions: NDArray[Any], seed: int) -> Layout:
    """Return the layout of these requests; `sessions` names the session of each."""
    random = np.random.default_rng(seed)
    session = np.unique(sessions, return_inverse=True)[1]
    folds = inner_folds(session, random)
    sample = random.permutation(len(features))[:_SAMPLE]
    frame = _fit_frame(features.embedding[sample], features.scalars[sample])
    points = frame.points(features.embedding[sample], features.scalars[sample])
    members = _cluster(points, session[sample], min(MAX_LANDMARKS, len(points) // 4), rounds=3)
    landmarks = Landmarks(_centroids(members, points))
    topics = _topics(landmarks, points, session[sample])

    closeness, topic = np.zeros(len(features)), np.zeros(len(features), np.int64)
    for fold in range(FOLDS):  # a request is too close to a centroid that it is part of
        others = members @ sparse.diags_array((folds[sample] != fold).astype(np.float32))
        others = others if others.sum() else members
        held_out = Landmarks(_centroids(others, points))
        their_topics = topics[others.sum(axis=1) > 0]
        for rows in chunks(np.flatnonzero(folds == fold)):
            part = frame.points(features.embedding[rows], features.scalars[rows])
            near = held_out.closeness(part)
            closeness[rows], topic[rows] = near.max(axis=1), their_topics[near.argmax(axis=1)]
    wording = Wording.of(features, session, folds)
    # Nor can its own session count towards an n-gram being known.
    known = count_grams(features, wording.shared_by > GRAM_SESSIONS)
    signs = np.column_stack(novelty_signs(closeness, known, np.diff(features.offsets)))
    familiar = np.maximum(list(map(np.quantile, signs.T, _FAMILIAR_SHARES)), _LEAST_FAMILIAR)
    return Layout(
        **vars(wording),
        frame=frame,
        landmarks=landmarks,
        landmark_topics=topics,
        familiar=familiar,
        novelty=(signs / familiar).max(axis=1),
        topic=topic,
    )


def _topics(landmarks: Landmarks, points: Singles, session: Ids) -> Ids:
    """Return the topic of each landmark. Clusters that lie close together make one topic."""
    themes = Landmarks(_centroids(_cluster(points, session, MAX_TOPICS, rounds=8), points))
    merged = connected_components(themes.closeness(themes.points) > -_SAME_TOPIC)[1]
    nearest = merged[themes.closeness(landmarks.points).argmax(axis=1)]
    return np.unique(nearest, return_inverse=True)[1]


def _fit_frame(embedding: Singles, scalars: Singles) -> Frame:
    """Give the text a spread of 1 in all, and the scalars a spread of `_SCALAR_WEIGHT`."""
    text_spread = max(float(embedding.var(axis=0).sum()) ** 0.5, _LEAST_TEXT_SPREAD)
    logs = np.log1p(scalars)
    middle, spread = logs.mean(axis=0, dtype=np.float64), logs.std(axis=0, dtype=np.float64)
    spread = np.maximum(spread, _LEAST_SCALAR_SPREAD)
    varied = (np.ptp(logs, axis=0) > 0) & LEARNED_SCALARS
    scale = varied * _SCALAR_WEIGHT / max(varied.sum(), 1) ** 0.5 / spread
    low = np.maximum(logs.min(axis=0), middle - _SCALAR_REACH * spread)
    high = np.minimum(logs.max(axis=0), middle + _SCALAR_REACH * spread)
    ones = np.ones(embedding.shape[1])
    text = -ones, ones, embedding.mean(axis=0), (np.ptp(embedding, axis=0) > 0) / text_spread
    pairs = zip(text, (low, high, middle, scale), strict=True)
    return Frame(*(np.concatenate(pair).astype(np.float32) for pair in pairs))


def _cluster(points: Singles, session: Ids, count: int, *, rounds: int) -> sparse.csr_array:
    """Run k-means from the first points, and return (clusters, points) membership weights.

    Within a cluster every session weighs the same, and a cluster of few sessions is dissolved.
    """
    centres = points[: max(count, 1)]
    for _ in range(rounds):
        owner = Landmarks(centres).closeness(points).argmax(axis=1)
        _, pair, sizes = np.unique(
            owner * (session.max() + 1) + session, return_inverse=True, return_counts=True
        )
        weights = (1 / sizes[pair]).astype(np.float32)
        members = sparse.csr_array((weights, (owner, np.arange(len(points)))))
        members = members[members.sum(axis=1) > LANDMARK_SESSIONS - 0.5]
        if not members.shape[0]:
            members = sparse.csr_array(np.ones((1, len(points)), np.float32))
        centres = _centroids(members, points)
    return members


def _centroids(members: sparse.csr_array, points: Singles) -> Singles:
    totals = members.sum(axis=1)
    return np.asarray((members @ points)[totals > 0] / totals[totals > 0, None], np.float32)


def _count_sessions(features: Features, session: Ids) -> Ids:
    """Return the number of sessions in which each n-gram bucket occurs."""
    flags = np.ones(len(features.grams), np.bool_)
    present = sparse_rows(flags, features.grams, features.offsets, GRAM_BUCKETS)
    members, starts = np.argsort(session).astype(np.int32), offsets_of(np.bincount(session))
    owners = sparse_rows(np.ones(len(session), np.bool_), members, starts, len(session))
    counts = np.zeros(GRAM_BUCKETS, np.int64)
    for part in chunks(np.arange(owners.shape[0])):
        counts += np.bincount((owners[part] @ present).indices, minlength=GRAM_BUCKETS)
    return counts


def count_grams(features: Features, chosen: NDArray[np.bool_]) -> Ids:
    """Return how many of each request's n-grams are in the chosen buckets."""
    counts = []
    for start in range(0, len(features), _CHUNK):
        part = features.span(start, start + _CHUNK)
        counts.append(np.diff(np.append(0, np.cumsum(chosen[part.grams]))[part.offsets]))
    return np.concatenate(counts)
