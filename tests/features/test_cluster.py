import threading
import time
from functools import partial

import numpy as np
import pytest

from lrp.cluster import map_chunks
from lrp.dialects.request import read_request
from lrp.errors import InputError, LrpError
from lrp.features.builder import Featurizer
from lrp.features.spec import EmbeddingSpec
from tests.support.ray_cluster import die_once, ray_cluster


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster() as started:
        yield started


class Fatal:
    """Stands in for a request, and kills the first worker that receives it."""

    def __init__(self, request, marker):
        self.request, self.marker = request, marker

    def __reduce__(self):
        def arrive(request, marker):
            die_once(marker)
            return request

        return arrive, (self.request, self.marker)


def test_features_equal_one_machines_though_a_worker_is_killed(cluster, encoder, tmp_path, capsys):
    featurizer = Featurizer.open(EmbeddingSpec(model=encoder))
    requests = [read_request(f"What is {number} plus {number * 7}?") for number in range(3000)]
    sent = [*requests[:1500], Fatal(requests[1500], tmp_path / "died"), *requests[1501:]]
    remote, local = featurizer.batch(sent, ray_address=cluster.address), featurizer.batch(requests)
    assert (tmp_path / "died").exists()
    assert all(np.array_equal(value, getattr(local, k)) for k, value in vars(remote).items())
    assert capsys.readouterr().out == ""


def test_an_error_of_ours_comes_back_and_any_other_loses_its_text(cluster):
    def fail(kind, chunk):
        raise kind(chunk)

    with pytest.raises(InputError, match=r"^row 3$"):
        map_chunks(partial(fail, InputError), ["row 3"], address=cluster.address)
    with pytest.raises(LrpError, match="KeyError") as caught:
        map_chunks(partial(fail, KeyError), ["a secret"], address=cluster.address)
    assert "secret" not in str(caught.value)


def test_work_goes_to_both_nodes_and_survives_the_loss_of_one(cluster, tmp_path):
    def work(chunk):
        import ray

        (tmp_path / ray.get_runtime_context().get_node_id()).touch()
        while not (tmp_path / "go").exists():
            time.sleep(0.02)
        return chunk * 2

    def remove_a_busy_node():
        while len(list(tmp_path.iterdir())) < 2:
            time.sleep(0.02)
        cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=True)
        (tmp_path / "go").touch()

    threading.Thread(target=remove_a_busy_node, daemon=True).start()
    assert map_chunks(work, range(6), address=cluster.address) == [0, 2, 4, 6, 8, 10]
