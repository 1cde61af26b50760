import re
from collections import Counter
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src"


def test_no_class_name_means_two_things():
    source = "\n".join(path.read_text(encoding="utf-8") for path in SOURCE.rglob("*.py"))
    names = Counter(re.findall(r"^ *class _?(\w+)[(:]", source, flags=re.M))
    assert names["Policy"] == 1
    assert [name for name, count in names.items() if count > 1] == []
