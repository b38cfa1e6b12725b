"""Lets programs import their libraries side by side, and then use the GPU one at a time. $GPU_TURNS is a lock file."""

import atexit
import fcntl
import importlib.util
import os
import sys


def wait_for_the_gpu(path):
    lock = os.open(path, os.O_CREAT | os.O_RDWR)
    fcntl.lockf(lock, fcntl.LOCK_EX)
    atexit.register(os.close, lock)


class Finder:
    def find_spec(self, name, *_):
        if name not in ("torch.cuda", "jax"):
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        load = spec.loader.exec_module

        def load_and_wait(module):
            load(module)
            path = os.environ.pop("GPU_TURNS")  # the program's own children, such as compilers, share its turn
            if name == "jax":
                wait_for_the_gpu(path)
            else:
                module._lazy_call(lambda: wait_for_the_gpu(path))

        spec.loader.exec_module = load_and_wait
        return spec


if "GPU_TURNS" in os.environ:
    sys.meta_path.insert(0, Finder())
