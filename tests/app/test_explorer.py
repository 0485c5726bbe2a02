"""The explorer, served by its command and browsed with headless Chromium."""

import base64
import re
import shutil

import httpx
import pandas as pd
import pytest
from conftest import GENOTYPES, ProjectFixture
from playwright.sync_api import sync_playwright
from support.processes import BIN, find_free_port, is_reachable, start_process, wait_until

TOKEN = "a-dummy-token-of-some-length"
CHROMIUM_OFFLINE_FLAGS = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def base_url(seasons, tmp_path_factory):
    command = [BIN / "phenomill", "serve", "--port", port := find_free_port(), "--project", seasons.directory]
    with start_process(command, tmp_path_factory.mktemp("explorer") / "log"):
        wait_until(lambda: is_reachable(f"http://127.0.0.1:{port}/health"))
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=CHROMIUM_OFFLINE_FLAGS)


@pytest.fixture
def page(browser, base_url):
    page, unexpected_urls = browser.new_page(viewport={"width": 1250, "height": 2400}), []
    page.on(
        "request", lambda request: request.url.startswith((base_url, "data:")) or unexpected_urls.append(request.url)
    )
    page.on("response", lambda response: response.ok or unexpected_urls.append(response.url))
    page.goto(base_url)
    yield page
    assert (unexpected_urls, page.locator("script").count()) == ([], 0)
    page.close()


def list_image_alt_texts(page):
    """Wait for all images to load, and return their alt texts, with "broken" for each that failed."""
    page.wait_for_load_state("networkidle")
    return page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth ? image.alt : 'broken')")


@pytest.mark.parametrize(("genotype", "plant"), [(GENOTYPES[0], "P0"), (GENOTYPES[1], "P7")])
def test_serve_navigates_from_overview_to_genotype_and_plant(page, seasons, genotype, plant):
    page.get_by_role("link", name="E2026").click()
    page.get_by_role("link", name=genotype, exact=True).click()
    assert (page.inner_text("h1"), page.title()) == (title := f"drought_score of {genotype}", f"{title} · phenomill")
    assert list_image_alt_texts(page) == ["drought_score by day and treatment"] * 2  # One for each model.

    page.select_option("select[name=trait]", "ndvi_mean")
    page.check("input[name=against]")
    page.get_by_role("button", name="Show").click()
    page.goto(page.url)
    assert (page.input_value("select[name=genotype]"), page.is_checked("input[name=against]")) == (genotype, True)
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").first.click()
    table = pd.read_csv(download.value.path())
    expected = seasons.project.against_control(trait="ndvi_mean", organ="plant", genotype=genotype)
    assert set(table["genotype"]) == {genotype.replace("=1", "'=1")}
    assert list(table["difference"]) == pytest.approx(list(expected["difference"]))

    page.get_by_role("row", name=f"{plant} E2026").get_by_role("link").click()
    assert genotype in page.inner_text("header")
    alt_texts = set(list_image_alt_texts(page))
    assert alt_texts - {"Fv/Fm map", "NDVI map"} == {
        "Its main traits by day",
        "Its spectra over time",
        "Mask",
        "Archetype map",
    }
    assert ("Fv/Fm map" in alt_texts) == (plant == "P0")


def test_render_time_courses_includes_seasons_without_start_or_trait(seasons, scheduler, tmp_path):
    project_directory = shutil.copytree(seasons.directory, tmp_path / "copy", ignore=shutil.ignore_patterns("camera"))
    sheet = pd.read_csv(project_directory / "plants.csv", dtype=str)
    sheet.loc[sheet["season"] == "2024", "treatment_start"] = None
    sheet.loc[sheet["season"] == "2025", "genotype"] = [f"0{index}" for index in range(8)]  # They sort first.
    (project_copy := ProjectFixture(project_directory, scheduler)).write_sheet(sheet.to_csv(index=False))
    project_copy.write_settings("plants = 'plants.csv'")
    project_copy.process_sources()
    with start_process(
        [BIN / "phenomill", "serve", "--port", port := find_free_port(), "--project", project_directory],
        tmp_path / "log",
    ):
        wait_until(lambda: is_reachable(f"http://127.0.0.1:{port}/health"))

        def fetch_text(path, **parameters):
            return (
                httpx.get(f"http://127.0.0.1:{port}/{path}", params=parameters, trust_env=False).raise_for_status().text
            )

        def fetch_charts(**parameters):
            return [
                base64.b64decode(encoded_chart).decode()
                for encoded_chart in re.findall(r'svg\+xml;base64,([^"]+)', fetch_text("traits", **parameters))
            ]

        untreated_chart, treated_chart = fetch_charts(trait="ndvi_mean", genotype="=1+1")
        assert ("E2024" in untreated_chart, "since first imaging" in untreated_chart, "E2026" in treated_chart) == (
            True,
            True,
            True,
        )
        assert "E2026" in fetch_charts(trait="fv_fm_mean")[0]
        values = fetch_text("download", trait="ndvi_mean", treatment="drought", against=1, shape="long", format="csv")
        assert '"control"' in values


def test_serve_shows_run_failures_and_model_card(page):
    page.get_by_role("row", name="nightly").get_by_role("link").click()
    assert "<b>broken.hdr is not an ENVI header" in page.inner_text("main")
    page.get_by_role("link", name="Models").click()
    page.get_by_role("link", name="other 1").click()
    assert "seed = 1" in page.inner_text("main")
    page.get_by_role("link", name="Its full report").click()
    assert "broken" not in list_image_alt_texts(page)


def test_serve_rejects_writes_unknown_keys_and_foreign_hosts(base_url):
    assert httpx.post(f"{base_url}/", trust_env=False).status_code == 405
    for path in ("report?run=../../phenomill.toml", "picture?capture=../x", "traits?trait=ndvi", "download?format=exe"):
        assert httpx.get(f"{base_url}/{path}", trust_env=False).status_code == 404
    assert httpx.get(base_url, headers={"Host": "elsewhere.example"}, trust_env=False).status_code == 403


def test_serve_requires_token_off_loopback_and_shows_new_commits(project_fixture, phenomill, monkeypatch):
    monkeypatch.delenv("PHENOMILL_TOKEN", raising=False)
    result = phenomill("serve", "--host", "0.0.0.0", "--project", project_fixture.directory)
    assert (result.status, "PHENOMILL_TOKEN" in result.err) == (2, True)
    command = [BIN / "phenomill", "serve", "--port", port := find_free_port(), "--project", project_fixture.directory]
    with (
        start_process(command, project_fixture.directory / "log", {"PHENOMILL_TOKEN": TOKEN}),
        httpx.Client(trust_env=False) as client,
    ):
        wait_until(lambda: is_reachable(f"http://127.0.0.1:{port}/health"))
        url = f"http://127.0.0.1:{port}/"
        assert [client.get(url, auth=auth).status_code for auth in (None, ("me", "wrong"), ("me", TOKEN))] == [
            401,
            401,
            200,
        ]
        assert client.get(f"{url}traits", auth=("", TOKEN)).status_code == 200
        (project_fixture.camera / "late.hdr").write_text("nonsense")
        project_fixture.process_sources()
        wait_until(lambda: "late.hdr" in client.get(url, headers={"Authorization": f"Bearer {TOKEN}"}).text, 30)
    assert TOKEN not in (project_fixture.directory / "log").read_text()
