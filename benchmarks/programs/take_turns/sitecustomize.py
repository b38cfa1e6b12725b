"""Lets programs import their libraries side by side, and then use the GPU one at a time. $GPU_TURNS is a lock file."""

import atexit
import fcntl
import importlib.util
import os
import sys


def wait_for_the_gpu():
    lock = os.open(os.environ["GPU_TURNS"], os.O_CREAT | os.O_RDWR)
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
            if name == "jax":
                wait_for_the_gpu()
            else:
                module._lazy_call(wait_for_the_gpu)

        spec.loader.exec_module = load_and_wait
        return spec


sys.meta_path.insert(0, Finder())
