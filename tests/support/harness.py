"""The real harness and the real verdict, without the link and without importing PyTorch for each test.

Run as a program, it imports PyTorch once and forks a judge for each order.
"""

import contextlib
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path


class Harness:
    def __init__(self):
        # One thread, as the tests run side by side.
        env = {**os.environ, "OMP_NUM_THREADS": "1"}
        command = [sys.executable, "-P", __file__]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env)

    def close(self):
        self._process.communicate()

    def bench(self, files, candidate="candidate.py", reference="reference.py", timeout_s=None, **options):
        """In the working directory, which stands for the workspace too."""
        from chisel import project
        from chisel.benchmark import verdict, workload
        from chisel.model.request import BenchRequest, Request
        from chisel.pipeline import prepare
        from chisel.report import run_files
        from chisel.store import runs, sources
        from support import write

        write(Path.cwd(), files)
        usual = {"device": "cpu", "trials": 3, "shapes": ["96,256"]}
        bench_request = BenchRequest(candidate, reference if reference in files else None, **{**usual, **options})
        request = workload.with_candidate(Request(str(Path.cwd()), timeout_s=timeout_s), bench_request)
        prepared = prepare.prepare(request, project.find(Path.cwd()))
        run = runs.create(Path("chisel-results").absolute(), "bench" if bench_request.timed else "verify")
        sources.keep(prepared.selection.entries, prepared.selection.roots, run.directory)
        run.request, run.inputs, run.command = request.to_json(), [candidate], prepared.program.describe()
        places = {"result": str(run.directory / "bench.json"), "log": str(run.directory / "stderr.log")}
        print(json.dumps([os.getcwd(), {**prepared.program.spec, **places}]), file=self._process.stdin, flush=True)
        self._process.stdout.readline()
        found = verdict.read(list(run.directory.glob("bench.json")))
        assert found, runs.log_tail(run, "stderr")
        verdict.apply(run, found)
        run_files.save(run)
        return runs.load(run.directory)


def _serve():
    import io

    import torch  # noqa: F401

    with contextlib.suppress(ImportError):
        import triton  # noqa: F401

    from chisel_probes.bench import start

    for line in sys.stdin:
        folder, order = json.loads(line)
        if (pid := os.fork()) == 0:
            try:
                os.chdir(folder)
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
                sys.stdin, sys.path[:0] = io.StringIO(json.dumps(order)), [""]
                runpy.run_path(start.__file__)["main"]()
            except BaseException:
                sys.excepthook(*sys.exc_info())
            finally:
                sys.stderr.flush()
                os._exit(0)
        os.waitpid(pid, 0)
        print(flush=True)


if __name__ == "__main__":
    _serve()
