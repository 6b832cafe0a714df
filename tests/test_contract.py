from pathlib import Path

from support.contract import CONTRACT


def test_every_test_that_the_contract_names_exists():
    for file, names in CONTRACT.items():
        source = (Path(__file__).parent / file).read_text()
        assert [name for name in names if f"def {name}(" not in source] == []
