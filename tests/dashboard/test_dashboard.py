"""The dashboard in Chromium, and its guards."""

import http.client
import json
import signal
import sys
import threading

import httpx
import pytest

from chisel.analysis.compare.runs import compare
from chisel.dashboard import listing
from chisel.dashboard.server import Server
from chisel.model.profile import Kernel
from chisel.model.sections import Analysis, Table
from chisel.report import run_files
from chisel.store import runs
from support import wait_for, wait_until, write
from support.browser import KERNEL_ROW_Y, pointer_at
from support.pictured import CODE, HOSTILE, make_run, saved

AS_SHOWN = HOSTILE.replace("\x1b", "?").replace("\u202e", "?")


@pytest.fixture
def dashboard(tmp_path):
    with Server(tmp_path / "results", 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def get(port, path, host=None):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        connection.request("GET", path, headers={"Host": host} if host else {})
        response = connection.getresponse()
        return response.status, response.read().decode(errors="replace")
    finally:
        connection.close()


def test_hostile_names_stay_text_on_every_page(browser, dashboard):
    root = dashboard.index.root
    before, after = (make_run(root, HOSTILE, gpu=HOSTILE, code=CODE + HOSTILE * count) for count in (1, 2))
    after.since_last = compare(before, after).to_json()
    paths = ["", "trends", f"runs/{after.run_id}", f"diff?before={before.run_id}&after={after.run_id}"]
    for address in [*(dashboard.url + path for path in paths), saved(before), saved(after)]:
        browser.open(address)
        assert AS_SHOWN in browser.texts("main")[0]
        assert (browser.texts("img"), browser.requests(), browser.console()) == ([], [address], [])
        assert "hunter" not in browser.driver.page_source
    pointer_at(browser, 0.5, KERNEL_ROW_Y + 72).perform()
    assert browser.texts("#tip code") == [f"step {AS_SHOWN}"]
    assert browser.texts("img") == []


def test_the_dashboard_leads_from_runs_to_a_diff_and_trends(browser, dashboard):
    root = dashboard.index.root
    saved(make_run(root, gpu="NVIDIA A100"))
    saved(make_run(root))
    saved(latest := make_run(root, launch_ns=150_000, code=CODE.replace("i * stride", "i")))
    browser.open(dashboard.url)
    assert len(browser.texts("tbody tr")) == 3
    browser.click(".compare button")
    row = wait_until(lambda: browser.texts("#kernels tbody tr"), 10)[0]
    assert "4.00x faster" in row and "12.5% \u2192 50.0%" in row
    assert browser.texts(".patch .good") == ["+out[i] = in[i];"]
    browser.click("nav a[href='/trends']")
    assert wait_until(lambda: browser.texts("h2"), 10) == ["API_KEY=... ./gather --size=3 on NVIDIA H100"]
    assert [hint.split(": ")[1] for hint in browser.texts(".trends .card:first-child circle")] == ["6.90 ms", "2.40 ms"]
    browser.click(".trends a:last-child circle")
    assert wait_until(lambda: browser.texts("#visible") != [] and latest.run_id in browser.driver.current_url, 10)
    assert all(address.startswith(dashboard.url) for address in browser.requests())


def test_the_dashboard_checks_the_host_header(dashboard):
    run, port = make_run(dashboard.index.root), dashboard.server_address[1]
    run_files.save(run)
    hosts = {f"localhost:{port}": 200, "127.0.0.1:9000": 200, "other.test": 403, f"localhost.other.test:{port}": 403}
    assert {host: get(port, f"/runs/{run.run_id}/run.json", host)[0] for host in hosts} == hosts
    assert dashboard.server_address[0] == "127.0.0.1"


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege on Windows")
def test_the_dashboard_serves_only_a_runs_own_files(dashboard, tmp_path):
    root, port = dashboard.index.root, dashboard.server_address[1]
    run, outside = make_run(root), make_run(tmp_path / "elsewhere")
    run_files.save(run), run_files.save(outside)
    write(
        root, {"private.txt": "private\n" * 19 + CODE.split("\n", 19)[19], f"{run.run_id}/artifacts/a.csv": "private"}
    )
    (root / outside.run_id).symlink_to(outside.directory)
    for name in ("stderr.log", "sources/src/copy.cu"):
        (run.directory / name).unlink()
        (run.directory / name).symlink_to(root / "private.txt")
    names = ["../private.txt", "%2e%2e%2fprivate.txt", "stderr.log", "artifacts/a.csv"]
    for path in [*(f"/runs/{run.run_id}/{name}" for name in names), f"/runs/{outside.run_id}", "/runs/../private.txt"]:
        assert get(port, path)[0] == 404
    assert get(port, f"/diff?before={outside.directory}&after={run.run_id}")[0] == 404
    assert get(port, f"/runs/{run.run_id}/stdout.log") == (200, "log of gather\n")
    status, page = get(port, f"/runs/{run.run_id}")
    assert (status, "private" in page.partition("<main>")[2]) == (200, False)


@pytest.mark.parametrize("damage", ["{", '{"format": 1, "run_id": "x", "kind": "run", "started_at": "soon"}'])
def test_a_damaged_run_hides_no_other(dashboard, damage):
    good, bad = (make_run(dashboard.index.root) for _ in range(2))
    run_files.save(good)
    write(bad.directory, {"run.json": damage})
    status, page = get(dashboard.server_address[1], "/")
    assert (status, good.run_id in page, "is damaged" in page) == (200, True, True)
    assert get(dashboard.server_address[1], f"/runs/{bad.run_id}")[0] == 400


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize("is_inside", [False, True])
def test_the_command_serves_until_ctrl_c(laptop, is_inside):
    if is_inside:
        run_files.save(run := make_run(laptop.project / "out"))
    where = ([], run.directory) if is_inside else (["-o", "out"], None)
    process = laptop.start("dashboard", *where[0], "--port", "0", "--json", cwd=where[1])
    document = json.loads("".join(iter(process.stdout.readline, "}\n")) + "}")
    port = int(document["url"].split(":")[2].strip("/"))
    if not is_inside:
        assert "no runs yet" in get(port, "/")[1]
        run_files.save(run := make_run(laptop.project / "out"))
    assert run.run_id in get(port, "/")[1]
    assert "--port" in laptop.json("dashboard", "-o", "out", "--port", port, expect=2)["error"]["hint"]
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[0], process.returncode) == ("", 0)


def test_the_dashboard_makes_the_checks_of_diff(dashboard):
    root, port = dashboard.index.root, dashboard.server_address[1]
    one, other, plain = make_run(root), make_run(root, "scatter"), make_run(root)
    one.kernels, other.kernels, plain.kernels, plain.kind = one.kernels[:1], other.kernels[:1], [], "run"
    for run in (one, other, plain):
        run.command = f"./{run.run_id}"
        run_files.save(run)
    for after, status, words in ((one, 400, "Both sides"), (plain, 400, "no kernels"), (other, 200, "share no kernel")):
        answer = get(port, f"/diff?before={one.run_id}&after={after.run_id}")
        assert (answer[0], words in answer[1]) == (status, True)
    assert "checked" not in get(port, "/")[1].partition("<main>")[2].partition("</main>")[0]


def test_runs_are_searched_and_sorted_and_a_choice_outlasts_the_page(browser, dashboard, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_OF_RUNS", 3)
    made = [make_run(dashboard.index.root, launch_ns=ns) for ns in (500_000, 100_000, 300_000)]
    made.append(make_run(dashboard.index.root, "scatter", 200_000, gpu="AMD MI300X"))
    for run in made:
        run_files.save(run)
    browser.open(dashboard.url)
    assert browser.texts("#chosen") == [f"{made[1].run_id} \u2192 {made[2].run_id}"]
    browser.click("th:nth-child(5) button")
    assert browser.texts("td:nth-child(5)") == ["3.90 ms", "2.90 ms", "1.90 ms"]
    browser.click(f"[name=after][value='{made[1].run_id}']")
    browser.click(".compare a")
    wait_until(lambda: len(browser.texts("tbody")) == 1, 10)
    browser.click("[name=before]")
    browser.click(".compare button")
    wait_until(lambda: browser.driver.current_url.endswith(f"before={made[0].run_id}&after={made[1].run_id}"), 10)
    assert "Launches" in browser.texts("#kernels th")
    browser.open(dashboard.url + "?q=mi300x+SCATTER")
    assert [made[3].run_id in row for row in browser.texts("tbody")] == [True]


def test_trends_keep_programs_apart_and_find_any_kernel(browser, dashboard):
    for word, steps in (("gather", 2000), ("other", 7), ("gather", 4), ("other", 7)):
        run = make_run(dashboard.index.root, word, steps=steps)
        run.kernels += [Kernel(f"small{index}", 1, 900 - index, 900 - index) for index in range(30)]
        run_files.save(run)
    browser.open(dashboard.url + "trends")
    assert len(browser.texts("h2")) == 2
    points = browser.texts("#program-1 .card:nth-child(2) circle")
    assert [hint.split(": ")[1] for hint in points] == ["1.20 s in 2,000 launches", "2.40 ms in 4 launches"]
    browser.open(dashboard.url + "trends?q=small29")
    assert browser.texts(".title code") == ["small29"] * 2


def test_a_failed_runs_page_leads_with_the_end_of_stderr_as_a_terminal_shows_it(browser, dashboard):
    run = make_run(dashboard.index.root)
    run.status = "program_failed"
    write(run.directory, {"stderr.log": "noise\n" * 5000 + " 10%\r 50%\r100%\r\n\x1b[31mValueError\x1b[0m: no\n"})
    run_files.save(run)
    browser.open(f"{dashboard.url}runs/{run.run_id[-4:]}")
    assert browser.texts("#logs pre")[0].endswith("noise\n100%\nValueError: no")
    assert browser.driver.execute_script("return arguments[0].getBoundingClientRect().bottom", browser.one("pre")) < 900


def test_a_detached_runs_page_names_attach_and_updates_by_itself(browser, dashboard, local):
    gate = local.folder / "go"
    run_id = local.json("run", "--detach", "-o", dashboard.index.root, wait_for(gate))["run_id"]
    browser.open(f"{dashboard.url}runs/{run_id}")
    assert browser.texts("h1 .chip") == ["not collected"] and "chisel attach" in browser.texts("header")[0]
    gate.touch()
    local.chisel("attach", dashboard.index.root / run_id)
    wait_until(lambda: browser.texts("header") and not browser.texts("h1 .chip"), 20)
    assert "No GPU on local" in browser.texts("header")[0]


def test_downloads_carry_the_runs_id_and_include_its_tables(dashboard):
    run = make_run(dashboard.index.root)
    names = ("analyses/blocks.csv", "artifacts/a.csv", "../a.csv")
    run.analyses = {"blocks": Analysis({name: Table("Each block", {}, [], 1, name) for name in names})}
    write(run.directory, dict.fromkeys(names, "block\n1\n"))
    run_files.save(run)
    assert list(dashboard.index.downloads(run)) == ["run.json", runs.TRACE, "stdout.log", names[0]]
    answer = httpx.get(f"{dashboard.url}runs/{run.run_id}/{names[0]}")
    assert (answer.text, f"{run.run_id}-blocks.csv" in answer.headers["Content-Disposition"]) == ("block\n1\n", True)


def test_a_narrow_window_hides_neither_buttons_nor_advice(browser, dashboard):
    run = make_run(dashboard.index.root, "a_kernel_with_a_rather_long_name" * 3, gpu="NVIDIA H100 80GB HBM3")
    run_files.save(run)
    right_edge = (
        "return Math.max(...[...document.querySelectorAll(arguments[0])].map(e => e.getBoundingClientRect().right))"
    )
    browser.driver.set_window_size(800, 900)
    try:
        browser.open(dashboard.url)
        assert browser.driver.execute_script(right_edge, "[type=radio], button") < 785
        browser.open(f"{dashboard.url}runs/{run.run_id}#kernel-0")
        assert browser.driver.execute_script(right_edge, ".details .advice") < 785
    finally:
        browser.driver.set_window_size(1280, 900)
