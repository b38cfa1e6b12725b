"""chisel on large traces and on many runs. Each figure is a ratio against a baseline from the same run.

    python benchmarks/size.py [launches] [csv] [runs] [--launches N...] [--runs N] [--repeats N] [--folder DIR]

Times are the CPU time of a fresh process, start-up included: the least of the repeats, in which the sides take turns.
Ten million launches need 1.4 GB in the folder. The report is timed if chromium and chromedriver are on PATH.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
CHISEL = [sys.executable, "-m", "chisel"]
GROUP_BY = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1])
for table, name in (("KERNEL", "demangledName"), ("RUNTIME", "nameId")):
    list(database.execute(f"SELECT {name}, count(*), sum(end - start) FROM CUPTI_ACTIVITY_KIND_{table} GROUP BY 1"))
"""
SUM_CSV = """
import collections, csv, sys
times = collections.Counter()
for row in csv.DictReader(open(sys.argv[1])):
    times[row["Kernel_Name"]] += int(row["End_Timestamp"]) - int(row["Start_Timestamp"])
"""
LIST_PAGE = """
import pathlib, sys
from chisel.dashboard import pages, shelf
pages.listing(shelf.Shelf(pathlib.Path(sys.argv[1])), None)
"""
PARSE_ALL = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).glob("*/run.json"):
    json.loads(path.read_bytes())
"""
# Each click asks for a frame, and the clock stops once that is drawn.
SLOWEST_REDRAW = """
const done = arguments[0], frame = () => new Promise(requestAnimationFrame);
(async () => {
  let slowest = 0;
  for (const view of ["all", ...Array(12).fill("in"), "steady", "all"]) {
    await frame();
    const began = performance.now();
    document.querySelector(`[data-view=${view}]`).click();
    await frame();
    slowest = Math.max(slowest, performance.now() - began);
  }
  done([performance.getEntriesByType("navigation")[0].duration, slowest]);
})();
"""
SMALL_LAUNCHES, CSV_ROWS, FEW_RUNS = 1000, 200_000, 200


class Cost(NamedTuple):
    cpu_s: float
    peak_mb: float


def cost(argv: list[object]) -> Cost:
    process = subprocess.Popen(list(map(str, argv)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    with process.stderr as stderr:
        said = stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, said.decode()
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def compare(title: str, ours: list[object], against: str, baseline: list[object], repeats: int) -> Cost:
    mine, base = map(min, zip(*((cost(ours), cost(baseline)) for _ in range(repeats)), strict=True))
    print(
        f"{title}: {mine.cpu_s / base.cpu_s:.2f}x {against} "
        f"({mine.cpu_s:.2f} s against {base.cpu_s:.2f} s), {mine.peak_mb:,.0f} MB",
        flush=True,
    )
    return mine


def launches(folder: Path, options: argparse.Namespace) -> None:
    costs, trace = {}, folder / "trace.sqlite"
    for count in (SMALL_LAUNCHES, *options.launches):
        cost([sys.executable, ROOT / "benchmarks/programs/training_trace.py", trace, count])
        analyze, baseline = (
            [*CHISEL, "analyze", trace, "-o", folder / str(count)],
            [sys.executable, "-c", GROUP_BY, trace],
        )
        if count == SMALL_LAUNCHES:
            cost(analyze)  # for its report, and so that no side pays for compiling chisel
            continue
        costs[count] = compare(f"analyze, {count:,} launches", analyze, "GROUP BY", baseline, options.repeats)
        if count != (first := options.launches[0]):
            time, memory = (mine / theirs for mine, theirs in zip(costs[count], costs[first], strict=True))
            print(f"  {count / first:g}x the launches take {time:.1f}x the time and {memory:.1f}x the memory")
    if shutil.which("chromium") and shutil.which("chromedriver"):
        reports(folder, options)


def reports(folder: Path, options: argparse.Namespace) -> None:
    sys.path.insert(0, str(ROOT / "tests"))
    from support.browser import Browser

    browser, times = Browser(folder / "chromium"), {}
    try:
        for count in (SMALL_LAUNCHES, *options.launches):
            page, samples = next((folder / str(count)).glob("*/report.html")), []
            for _ in range(options.repeats):
                browser.open(page.as_uri())
                samples.append(browser.driver.execute_async_script(SLOWEST_REDRAW))
            load_ms, redraw_ms = times[count] = [min(own) for own in zip(*samples, strict=True)]
            small_load_ms, small_redraw_ms = times[SMALL_LAUNCHES]
            print(
                f"report, {count:,} launches: opens in {load_ms / small_load_ms:.1f}x the time for {SMALL_LAUNCHES:,} "
                f"({load_ms:.0f} ms); slowest redraw {redraw_ms / small_redraw_ms:.1f}x ({redraw_ms:.0f} ms); "
                f"{page.stat().st_size / 1e6:.1f} MB"
            )
    finally:
        browser.driver.quit()


def csv(folder: Path, options: argparse.Namespace) -> None:
    path = folder / "1_kernel_trace.csv"
    sizes = ",".join(f"{size}_Size_{axis}" for size in ("Workgroup", "Grid") for axis in "XYZ")
    with path.open("w") as file:
        file.write(f"Agent_Id,Stream_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp,VGPR_Count,{sizes}\n")
        for number in range(1, CSV_ROWS + 1):
            name, start = f"void kernel_{number % 120}<{'Functor<float, 4>, ' * 8}int>(int)", 10**14 + number * 9001
            file.write(f'"Agent 2",1,"{name}",{number},{start},{start + 2000 + number % 5003},32,256,1,1,65536,1,1\n')
    analyze, baseline = [*CHISEL, "analyze", path, "-o", folder / "csv"], [sys.executable, "-c", SUM_CSV, path]
    compare(f"analyze, {CSV_ROWS:,} rows of rocprofv3's CSV", analyze, "csv.DictReader", baseline, options.repeats)


def runs(folder: Path, options: argparse.Namespace) -> None:
    cost([*CHISEL, "analyze", ROOT / "client/chisel/data/demo/before", "-o", folder / "one"])
    run = json.loads(next((folder / "one").glob("*/run.json")).read_text())
    few, many = folder / "few", folder / "many"
    for root, count in ((few, FEW_RUNS), (many, options.runs)):
        for number in range(count):
            directory = root / f"20260101-{number:06}-0000"
            directory.mkdir(parents=True)
            (directory / "run.json").write_text(json.dumps(run | {"run_id": directory.name}, indent=1))
    commands = {name: [*CHISEL, name, "-o"] for name in ("history", "show", "diff")}
    for name, argv in (commands | {"the dashboard's list": [sys.executable, "-c", LIST_PAGE]}).items():
        compare(f"{name}, {options.runs:,} runs", [*argv, many], f"{FEW_RUNS} runs", [*argv, few], options.repeats)
    for word in ("transpose.cu", "--json"):
        history, baseline = [*CHISEL, "history", word, "-o", many], [sys.executable, "-c", PARSE_ALL, many]
        compare(f"history {word}, {options.runs:,} runs", history, "parsing every run.json", baseline, options.repeats)


def main() -> None:
    parts = {part.__name__: part for part in (launches, csv, runs)}
    parser = argparse.ArgumentParser(description=__doc__)
    # launches comes last, because a child's peak memory counts from that of this process, which the browser raises.
    parser.add_argument("parts", nargs="*", default=["runs", "csv", "launches"])
    parser.add_argument("--launches", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", help="where the files are made, and removed again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        for name in options.parts:
            parts[name](Path(folder).resolve(), options)


if __name__ == "__main__":
    main()
