"""report.html in Chromium."""

import pytest

from chisel.model.profile import Finding, Kernel
from chisel.model.search import Best, Search, Variant
from chisel.model.sections import Analysis, Heatmap
from chisel.model.timeline import Label
from chisel.report import timeline_rows
from chisel.report.html import overview, timeline
from chisel.store import runs
from support import NVIDIA, wait_until, write
from support.browser import KERNEL_ROW_Y, pointer_at
from support.lines import Program
from support.pictured import CODE, EPOCH_NS, HOSTILE, STEP_NS, make_run, saved

PIXEL = """const [canvas, share, y] = arguments, x = 130 + (canvas.clientWidth - 144) * share;
const copy = new OffscreenCanvas(1, 1).getContext("2d");
copy.drawImage(canvas, -Math.round(x * devicePixelRatio), -y * devicePixelRatio);
return [...copy.getImageData(0, 0, 1, 1).data]"""


def view(browser):
    return [float(browser.one("canvas").get_attribute(f"data-{end}-ns")) for end in ("from", "to")]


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


def test_a_slower_candidate_is_not_shown_as_ok(tmp_path):
    run = make_run(tmp_path)
    run.verdict = "slower"
    assert overview.state(run) == ("slower", "bad")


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
