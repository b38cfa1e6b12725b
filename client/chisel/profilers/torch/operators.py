"""Which PyTorch operator launched each kernel: the innermost one around the call that launched it."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from chisel.model.codec import Json
from chisel.model.profile import Operator
from chisel.model.timeline import NO_LINK, Timeline

_MOST_INPUTS = 8  # an optimizer's step takes every parameter at once

_Key = tuple[str, str | None]


class Operators:
    def __init__(self) -> None:
        self._places: dict[_Key, int] = {}
        self._by_inputs: dict[tuple[str, str], int] = {}
        self._spans: dict[int, list[tuple[int, int, int]]] = defaultdict(list)  # by thread
        self._calls: dict[int, list[tuple[int, int, str]]] = defaultdict(list)
        self._by_id: dict[str, int] = {}

    def add(self, name: str, args: Json, thread: int, start_ns: int, end_ns: int) -> None:
        inputs = args.get("Input Dims", args.get("Input dims")), args.get("Input type")
        seen = name, repr(inputs)
        if seen not in self._by_inputs:
            self._by_inputs[seen] = self._places.setdefault((name, _shapes(*inputs)), len(self._places))
        self._spans[thread].append((start_ns, end_ns, self._by_inputs[seen]))
        if args.get("External id"):
            self._by_id[str(args["External id"])] = self._by_inputs[seen]

    def add_call(self, link: int, args: Json, thread: int, start_ns: int) -> None:
        if link != NO_LINK:
            self._calls[thread].append((start_ns, link, str(args.get("External id")) if "correlation" in args else ""))

    def summarise(self, timeline: Timeline) -> list[Operator]:
        """Only those that launched something."""
        launchers = self._launchers()
        gpu_ns = Counter[int]()
        kernels: dict[int, Counter[str]] = defaultdict(Counter)
        for track in timeline.of("kernel", "copy"):
            for start, end, label, link in zip(track.starts_ns, track.ends_ns, track.labels, track.links, strict=True):
                if link in launchers:
                    gpu_ns[launchers[link]] += end - start
                    if track.kind == "kernel":
                        kernels[launchers[link]][timeline.labels[label].name] += end - start
        counts, host_ns = Counter[int](), Counter[int]()
        for spans in self._spans.values():
            for start, end, place in spans:
                counts[place] += 1
                host_ns[place] += end - start
        return [
            Operator(*key, counts[place], host_ns[place], gpu_ns[place], dict(kernels[place].most_common()))
            for key, place in self._places.items()
            if place in gpu_ns
        ]

    def _launchers(self) -> dict[int, int]:
        found = {}
        for thread, calls in self._calls.items():
            waiting = sorted(self._spans.get(thread, []), key=lambda span: (-span[0], span[1]))
            around: list[tuple[int, int, int]] = []
            for start, link, external_id in sorted(calls):
                while waiting and waiting[-1][0] <= start:
                    around.append(waiting.pop())
                while around and around[-1][1] <= start:
                    around.pop()
                # Some versions give a call another number for its thread than they give the operator.
                place = around[-1][2] if around else self._by_id.get(external_id)
                if place is not None:
                    found[link] = place
        return found


def merged(operators: Iterable[Operator]) -> list[Operator]:
    """Of several processes as one list, the most GPU time first."""
    groups: dict[_Key, list[Operator]] = defaultdict(list)
    for operator in operators:
        groups[operator.name, operator.shapes].append(operator)
    whole = []
    for key, parts in groups.items():
        kernels = sum((Counter(part.kernels) for part in parts), Counter[str]())
        count, host_ns, gpu_ns = (sum(getattr(part, name) for part in parts) for name in ("count", "host_ns", "gpu_ns"))
        whole.append(Operator(*key, count, host_ns, gpu_ns, dict(kernels.most_common())))
    return sorted(whole, key=lambda operator: (-operator.gpu_ns, operator.name))


def _shapes(dimensions: object, types: object) -> str | None:
    """The tensors among the inputs, as in "float[512, 1024], float[1024]"."""
    if not isinstance(dimensions, list):
        return None
    kinds = types if isinstance(types, list) and len(types) == len(dimensions) else [""] * len(dimensions)
    tensors: list[str] = []
    for sizes, kind in zip(dimensions, kinds, strict=True):
        if isinstance(sizes, list) and sizes:
            is_list = isinstance(sizes[0], list)
            tensors += map(_sizes, sizes) if is_list else [str(kind).removeprefix("c10::") + _sizes(sizes)]
    more = [f"and {len(tensors) - _MOST_INPUTS} more"] if len(tensors) > _MOST_INPUTS else []
    return ", ".join(tensors[:_MOST_INPUTS] + more) or None


def _sizes(sizes: object) -> str:
    words = (str(size).removesuffix(".0") for size in sizes) if isinstance(sizes, list) else ()
    return f"[{', '.join(words)}]"
