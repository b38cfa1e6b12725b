"""The report and the dashboard in Chromium, and the dashboard's guards."""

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
from chisel.model.profile import Finding, Kernel
from chisel.model.search import Best, Search, Variant
from chisel.model.sections import Analysis, Heatmap, Table
from chisel.model.timeline import Label
from chisel.report import run_files, timeline_rows
from chisel.report.html import overview, timeline
from chisel.store import runs
from support import NVIDIA, wait_for, wait_until, write
from support.browser import Browser
from support.lines import Program
from support.pictured import CODE, EPOCH_NS, HOSTILE, STEP_NS, make_run

AS_SHOWN = HOSTILE.replace("\x1b", "?").replace("\u202e", "?")
PIXEL = """const [canvas, share, y] = arguments, x = 130 + (canvas.clientWidth - 144) * share;
const copy = new OffscreenCanvas(1, 1).getContext("2d");
copy.drawImage(canvas, -Math.round(x * devicePixelRatio), -y * devicePixelRatio);
return [...copy.getImageData(0, 0, 1, 1).data]"""
KERNEL_ROW_Y = 65


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    made = Browser(tmp_path_factory.mktemp("chromium"))
    yield made
    made.driver.quit()


@pytest.fixture
def browser(chromium):
    yield chromium
    assert chromium.console() == []


@pytest.fixture
def dashboard(tmp_path):
    with Server(tmp_path / "results", 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def saved(run):
    run_files.save(run)
    return (run.directory / runs.REPORT).as_uri()


def get(port, path, host=None):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        connection.request("GET", path, headers={"Host": host} if host else {})
        response = connection.getresponse()
        return response.status, response.read().decode(errors="replace")
    finally:
        connection.close()


def view(browser):
    return [float(browser.one("canvas").get_attribute(f"data-{end}-ns")) for end in ("from", "to")]


def pointer_at(browser, share, y):
    from selenium.webdriver import ActionChains

    canvas = browser.one("canvas")
    browser.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", canvas)
    width, height = canvas.size["width"], canvas.size["height"]
    x = 130 + (width - 144) * share
    return ActionChains(browser.driver, duration=0).move_to_element_with_offset(canvas, x - width / 2, y - height / 2)


def test_a_report_shows_the_run_and_asks_for_nothing(browser, tmp_path):
    address = saved(make_run(tmp_path))
    browser.open(address)
    finding = browser.texts("#findings article")[0]
    for words in ("Uncoalesced loads", "Evidence of gather", "3.00 ms", "copy.cu:20", "in[i * stride]", "Fix gather"):
        assert words in finding
    sections = ["Findings", "Kernels", "Timeline", "Source", "Roofline", "Copies", "Ranges", "Operators", "Autotuning"]
    assert browser.texts("h2") == browser.texts("nav a") == sections
    browser.click("#findings .quote a")
    assert "93.0%" in browser.texts(".line.h6:target")[0]
    assert "// line 1" not in browser.texts(".line code")
    browser.click("summary.fold")
    assert browser.texts(".line code") == CODE.splitlines()
    assert browser.requests() == [address]


def test_a_real_recording_opens_cleanly(browser, laptop):
    laptop.chisel("analyze", NVIDIA / "torch_train.sqlite", NVIDIA / "torch_train.csv")
    address = next(laptop.project.glob("chisel-results/*/report.html")).as_uri()
    browser.open(address, "dark")
    assert 0 < len(browser.texts("#findings article")) <= 3
    assert view(browser)[1] > 0
    assert browser.requests() == [address]


def test_three_findings_lead_and_the_others_are_folded(browser, tmp_path):
    run = make_run(tmp_path)
    causes = {"host_bound": 2_000_000, "launch_bound": 1_000_000, "sync_in_loop": 500_000}
    run.findings = [Finding(cause, "Evidence.", "Advice.", saving_ns) for cause, saving_ns in causes.items()]
    browser.open(saved(run))
    assert browser.texts("#findings h3") == ["Uncoalesced loads", "Host bound", "Launch bound"]
    browser.click("#findings summary")
    assert browser.texts("#findings h3")[3:] == ["Sync in loop"]


def test_kernels_sort_filter_and_open(browser, tmp_path):
    run = make_run(tmp_path)
    run.kernels += [Kernel(f"small{index}", 1, 900 - index, 900 - index) for index in range(20)] + [
        Kernel("untimed", 1)
    ]
    browser.open(saved(run))
    assert len(browser.texts(".opener")) == 12
    assert browser.texts("#kernels dt") == []
    browser.click("#kernel-0 .opener")
    assert "useful share of loaded sectors" in browser.texts("#kernels dt")
    browser.click("#kernels th:nth-child(2) button")
    assert browser.texts(".opener")[:2] == ["scale", "gather"]
    browser.click("#kernels .more")
    for _ in range(2):
        browser.click("#kernels th:nth-child(3) button")
    assert browser.texts(".opener")[::22] == ["small19", "untimed"]
    browser.one("#kernels .filter").send_keys("SCALE")
    assert browser.texts(".opener") == ["scale"]


def test_the_timeline_draws_zooms_and_pans(browser, tmp_path):
    browser.open(saved(make_run(tmp_path)))
    assert 1.5 * STEP_NS < view(browser)[0] <= 2 * STEP_NS  # it opens on the steady state
    browser.click("[data-view=all]")
    assert view(browser) == [0, 10 * STEP_NS]
    canvas = browser.one("canvas")
    wait_until(lambda: browser.driver.execute_script(PIXEL, canvas, 0.075, KERNEL_ROW_Y)[3] == 0, 10)
    assert browser.driver.execute_script(PIXEL, canvas, 0.04, KERNEL_ROW_Y) == [0x5B, 0x94, 0xF5, 255]
    pointer_at(browser, 0.54, KERNEL_ROW_Y).perform()
    assert browser.texts("#tip > *")[:2] == ["gather", "600 us, at 5.10 ms"]
    pointer_at(browser, 0.54, KERNEL_ROW_Y).double_click().perform()
    assert view(browser) == [4_500_000, 6_300_000]
    pointer_at(browser, 0.5, KERNEL_ROW_Y).click_and_hold().move_by_offset(-100, 0).release().perform()
    start, end = view(browser)
    assert start > 4_600_000 and end - start == pytest.approx(1_800_000)
    canvas.send_keys("w")
    assert view(browser) == pytest.approx([start + 450_000, end - 450_000])
    pointer_at(browser, 0.1, 10).click_and_hold().move_by_offset(198, 0).release().perform()
    assert view(browser) == pytest.approx([STEP_NS, 3 * STEP_NS], rel=0.03)
    box = browser.driver.execute_script("return arguments[0].getBoundingClientRect()", canvas)
    wheel = {"type": "mouseWheel", "x": box["x"] + 600, "y": box["y"] + 80, "deltaX": 0, "deltaY": -120, "modifiers": 2}
    browser.driver.execute_cdp_cmd("Input.dispatchMouseEvent", wheel)
    wait_until(lambda: view(browser)[1] - view(browser)[0] < 1.5 * STEP_NS, 10)


def test_a_thinned_timeline_says_so(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(timeline_rows, "MOST_SLICES", 1400)
    browser.open(saved(make_run(tmp_path, steps=1000)))
    assert "thinned: the trace has 7,000 events" in browser.texts("#timeline .notice")[0]
    pointer_at(browser, 0.8, KERNEL_ROW_Y).perform()
    assert "merged events" in browser.texts("#tip")[0]
    browser.click("[data-view=exact]")
    assert view(browser) == [2 * STEP_NS, 102 * STEP_NS]


def test_the_theme_follows_the_system_and_the_button(browser, tmp_path):
    address, colours = saved(make_run(tmp_path)), []
    for scheme in ("light", "dark"):
        browser.open(address, scheme)
        colours.append(browser.one("body").value_of_css_property("background-color"))
    browser.click("#theme")
    assert browser.one("body").value_of_css_property("background-color") == colours[0] != colours[1]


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


def test_a_slower_candidate_is_not_shown_as_ok(tmp_path):
    run = make_run(tmp_path)
    run.verdict = "slower"
    assert overview.state(run) == ("slower", "bad")


def test_downloads_carry_the_runs_id_and_include_its_tables(dashboard):
    run = make_run(dashboard.index.root)
    names = ("analyses/blocks.csv", "artifacts/a.csv", "../a.csv")
    run.analyses = {"blocks": Analysis({name: Table("Each block", {}, [], 1, name) for name in names})}
    write(run.directory, dict.fromkeys(names, "block\n1\n"))
    run_files.save(run)
    assert list(dashboard.index.downloads(run)) == ["run.json", runs.TRACE, "stdout.log", names[0]]
    answer = httpx.get(f"{dashboard.url}runs/{run.run_id}/{names[0]}")
    assert (answer.text, f"{run.run_id}-blocks.csv" in answer.headers["Content-Disposition"]) == ("block\n1\n", True)


def test_a_searchs_page_has_the_winners_path_and_diff(browser, tmp_path):
    run = runs.create(tmp_path, "optimize")
    write(run.directory, {"v0.py": "BLOCK = 64\n", "v1.py": "BLOCK = 512\n"})
    paths = [str(run.directory / name) for name in ("v0.py", "v1.py")]
    run.status, run.search = "ok", Search("k.py", "tune", "key")
    run.variants = [Variant("v0", None, 0, "", paths[0]), Variant("v1", "v0", 1, "", paths[1])]
    run.best = Best("v1", paths[1], 2.0, 1.9, 2.1)
    browser.open(saved(run))
    assert (browser.texts("#winner code"), browser.texts(".patch .good")) == ([paths[1]], ["+BLOCK = 512"])


def test_a_selected_kernel_names_its_call_and_ranges_by_mouse_and_by_key(browser, tmp_path):
    browser.open(saved(make_run(tmp_path)))
    browser.click("[data-view=all]")
    pointer_at(browser, 0.54, KERNEL_ROW_Y).click().perform()
    expected = ["gather, 600 us", "cudaLaunchKernel, 99.0 us before it began", "step gather"]
    assert browser.texts("#selected dd") == expected
    browser.one("canvas").send_keys("k")
    assert browser.texts("#selected dd") == ["scale, 30.0 us", "a call that this page does not hold"]
    browser.one("canvas").send_keys("j")
    assert browser.texts("#selected dd") == expected


def test_highlight_counts_jumps_and_searches_whole_names(browser, tmp_path):
    word = "a" * 120 + "_sgemm_" + "z" * 120
    browser.open(saved(make_run(tmp_path, word)))
    browser.one("#highlight").send_keys("sgemm_" + "z" * 120 + "(\n")
    assert browser.texts("#matches") == ["10 drawn"]
    assert view(browser)[1] - view(browser)[0] == pytest.approx(7 * 600_000, rel=0.01)
    browser.one("#highlight").send_keys("!")
    assert browser.texts("#matches") == ["No match"]


def test_calls_keep_their_names_among_countless_ranges(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "_MOST_LABELS", 20)
    run = make_run(tmp_path)
    ranges = run.timeline.track("range", "Thread 2", thread=2)
    for number in range(100):
        ranges.add(EPOCH_NS + number, EPOCH_NS + number + 1, run.timeline.label(Label(f"add, op_id = {number}")))
    names = {label[0] for label in timeline.pack(run, run.timeline)["labels"]}
    assert {"cudaLaunchKernel", "add, op_id = #"} <= names and len(names) < 25


def test_the_steady_band_leaves_out_what_its_figure_does(browser, tmp_path):
    run = make_run(tmp_path)
    run.timeline.pauses = [(EPOCH_NS + 4 * STEP_NS, EPOCH_NS + 6 * STEP_NS)]
    browser.open(saved(run))
    browser.click("[data-view=all]")

    def is_green(share):
        return browser.driver.execute_script(PIXEL, browser.one("canvas"), share, 53)[3] > 200

    wait_until(lambda: [is_green(share) for share in (0.15, 0.35, 0.55, 0.75)] == [False, True, False, True], 10)


def test_back_returns_from_a_link_within_the_page(browser, tmp_path):
    browser.open(saved(make_run(tmp_path)))
    browser.one("#findings .quote a").click()
    wait_until(lambda: browser.driver.execute_script("return scrollY") > 300, 10)
    browser.driver.back()
    wait_until(lambda: browser.driver.execute_script("return scrollY") == 0, 10)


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


def test_a_memory_tool_explains_its_headings_and_numbers_its_columns(browser, tmp_path):
    run = make_run(tmp_path)
    run.analyses = {"heatmap": Analysis(heatmaps=[Heatmap("gather", "Sectors", "accesses", ["in"], [[1, 0, 4]])])}
    browser.open(saved(run))
    assert "32-byte sector" in browser.texts("#analysis-0 .note")[0]
    assert browser.texts("#analysis-0 text.middle") == ["0", "1", "2"]


def test_python_source_has_its_times_and_a_selected_kernel_its_line(browser, laptop):
    program = Program()
    program.train(preparing_us=9000)
    program.save(laptop.project / "old/artifacts")
    write(laptop.project, {"old/sources/train.py": "".join(f"code({n}) # {HOSTILE!r}\n" for n in range(1, 30))})
    run = laptop.json("analyze", "old/artifacts")
    browser.open((laptop.project / "chisel-results" / run["run_id"] / "report.html").as_uri())
    browser.click(".finding .quote a")
    assert browser.texts(".python .line:target code") == [f"code(20) # {HOSTILE!r}"]
    assert browser.texts('.python .line[id$="-12"] .share')[:2] == ["600 us", "1.20 ms"]
    assert browser.texts("#modules tbody code") == ["Net"]
    browser.one("canvas").send_keys("k")
    assert dict(zip(browser.texts("#selected dt"), browser.texts("#selected dd"), strict=True))[
        "Python line"
    ].startswith("train.py:")
