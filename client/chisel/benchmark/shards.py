"""Splits a sweep into shards that each run on a GPU of their own, and joins their results."""

from chisel.model.codec import Json

_STATES = ("failed", "passed", "skipped", "not_reached")  # the first that any part has stands for all


def split(spec: Json, most: int) -> list[Json]:
    if "problems" in spec:
        return _split_suite(spec, most)
    cases = spec["cases"]
    count = max(1, min(most, len(cases)))
    return [
        {**spec, "cases": cases[len(cases) * part // count : len(cases) * (part + 1) // count]} for part in range(count)
    ]


def _split_suite(spec: Json, most: int) -> list[Json]:
    """Every shard lists all problems, and has the specs of its own. They are dealt out in turn."""
    left = [number for number, one in enumerate(spec["problems"]) if one.get("spec")]
    count = max(1, min(most, len(left)))
    shares = [set(left[part::count]) for part in range(count)]
    return [
        {**spec, "problems": [one if at in own else {**one, "spec": None} for at, one in enumerate(spec["problems"])]}
        for own in shares
    ]


def joined(parts: list[Json]) -> Json:
    """Joins the shards' results. If one of them failed, its verdict holds for all, and no case gets a time."""
    if len(parts) == 1:
        return parts[0]
    first = min(parts, key=lambda part: (part["verdict"] == "correct", "fault" in part))
    cases = [case for part in parts for case in part["cases"]]
    if first["verdict"] != "correct":
        cases = [{key: value for key, value in case.items() if key != "sides"} for case in cases]
    whole = {
        **first,
        "cases": cases,
        "warnings": list(dict.fromkeys(warning for part in parts for warning in part["warnings"])),
        "stages": [_stage(alike) for alike in zip(*(part["stages"] for part in parts), strict=True)],
        "conditions": _conditions([part["conditions"] for part in parts if part["conditions"]]),
    }
    if first["verdict"] == "correct" and len(devices := sorted({part["device"] for part in parts})) > 1:
        message = f"The sweep's parts ran on different GPUs: {', '.join(devices)}."
        whole["fault"] = {"status": "target_failed", "message": message, "hint": "Name one type in the host's gpus."}
    return whole


def _stage(alike: tuple[Json, ...]) -> Json:
    return {
        "name": alike[0]["name"],
        "state": min((stage["state"] for stage in alike), key=_STATES.index),
        "calls": sum(stage["calls"] for stage in alike),
        "note": next((stage["note"] for stage in alike if stage["note"]), None),
    }


def _conditions(each: list[Json]) -> Json:
    """Returns the worst value of each condition."""
    worst: Json = {}
    if each:
        for key in each[0]:
            values = [one[key] for one in each if one[key] is not None]
            if key == "throttled_by":
                worst[key] = sorted({reason for reasons in values for reason in reasons})
            else:
                worst[key] = (min if key.startswith("lowest") else max)(values, default=None)
    return worst
