import pytest

import lrp
from lrp.errors import InputError
from lrp.training import memory


def test_a_fit_that_cannot_finish_in_the_containers_memory_is_refused(tmp_path, monkeypatch):
    (limit := tmp_path / "memory.max").write_text("300000000\n")
    monkeypatch.setattr(memory, "_CONTAINER_LIMIT", limit)
    rows = (f"Question {n},{model},1,{cost}\n" for n in range(400) for model, cost in ("a1", "b2"))
    (table := tmp_path / "big.csv").write_text("prompt,model,quality,cost_usd\n" + "".join(rows))
    with pytest.raises(InputError, match=r"400 requests and 2 models.* limit here is 0\.3 GB"):
        lrp.fit(table, out=tmp_path / "policy")
    assert not (tmp_path / "policy").exists()
