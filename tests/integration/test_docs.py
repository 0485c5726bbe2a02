"""Check the documentation's examples, generated tables, settings and links against the code."""

import re
import runpy
from pathlib import Path

from support.scans import write_scan

from phenomill.schemas import catalog
from phenomill.schemas.measuring import Instrument
from phenomill.schemas.section import Section
from phenomill.schemas.settings import Settings, SourceSettings

REPOSITORY_ROOT = Path(__file__).parents[2]
DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"


def read_page(file_name):
    return (DOCS_DIRECTORY / file_name).read_text("utf-8")


def list_anchors(page_path):
    """Return the link anchor of each heading in the Markdown file `page_path`."""
    headings = re.findall("^#+ (.*)", page_path.read_text("utf-8").lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_python_examples_reproduce_stored_ndvi(project_fixture, monkeypatch, capsys):
    write_scan(project_fixture.camera, "P1")
    project_fixture.run_nightly()
    monkeypatch.chdir(project_fixture.directory)
    code_blocks = re.findall(r"```python\n(.*?)```", read_page("python.md"), re.DOTALL)
    exec("\n".join(code_blocks), namespace := {})
    printed_ndvi = float(capsys.readouterr().out.split()[-1])
    assert abs(printed_ndvi - namespace["ndvi"]["value"][0]) < 1e-4
    assert namespace["places"].shape == (namespace["mask"].sum(),)


def test_traits_page_matches_declarations():
    replace_tables = runpy.run_path(DOCS_DIRECTORY / "update_traits.py")["replace_tables"]
    page_text = read_page("traits.md")
    assert replace_tables(page_text) == page_text, "the tables in docs/traits.md are outdated: run `make docs`"
    assert all(all(vars(trait).values()) for trait in catalog.CATALOG)


def test_settings_page_documents_every_setting():
    setting_names = [
        f"{name}.{key}" if isinstance(value, Section) else name
        for name, value in Settings()
        for key in (type(value).model_fields if isinstance(value, Section) else [None])
    ]
    setting_names += [*SourceSettings.model_fields, *Instrument.model_fields]
    matches = re.findall(r"`\[*([\w.]+)|^(\w+) =", read_page("settings.md"), re.MULTILINE)
    documented_names = {inline_name or example_key for inline_name, example_key in matches}
    assert {name for name in setting_names if not name.endswith("preset")} - documented_names == set()


def test_relative_links_resolve_to_files_and_anchors():
    for page_path in (*REPOSITORY_ROOT.glob("*.md"), *DOCS_DIRECTORY.glob("*.md")):
        for relative_path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page_path.read_text("utf-8")):
            target_path = page_path.parent / (relative_path or page_path.name)
            assert target_path.exists(), f"{page_path.name} links to the missing file {relative_path}"
            if anchor:
                assert anchor in list_anchors(target_path), (
                    f"{page_path.name} links to the missing anchor {target_path.name}#{anchor}"
                )


def test_readme_links_every_page():
    readme_text = (REPOSITORY_ROOT / "README.md").read_text("utf-8")
    assert [path.name for path in DOCS_DIRECTORY.glob("*.md") if f"(docs/{path.name})" not in readme_text] == []
