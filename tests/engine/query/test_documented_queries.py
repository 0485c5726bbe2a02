"""The examples in docs/questions.md, run against the project that `make demo` creates."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[3]


@pytest.mark.demo
def test_documented_queries_return_rows(phenomill, tmp_path, monkeypatch):
    shutil.copy(ROOT / "phenomill-demo/phenomill.toml", tmp_path)
    (tmp_path / "store").symlink_to(ROOT / "phenomill-demo/store")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "docs/questions.md").read_text(), re.DOTALL):
        if language == "python":
            exec(code, namespace)
            continue
        for _, *arguments in map(shlex.split, code.splitlines()):
            result = phenomill(*arguments)
            if arguments[0] == "export":
                read_table = {".xlsx": pd.read_excel, ".parquet": pd.read_parquet, ".csv": pd.read_csv}[
                    Path(arguments[2]).suffix
                ]
            rows = read_table(arguments[2]) if arguments[0] == "export" else result.out.splitlines()[1:]
            assert (result.status, len(rows) > 0) == (0, True), arguments
