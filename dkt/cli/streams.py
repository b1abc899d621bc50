"""``dkt sketch`` and ``dkt monitor``."""

import math
import time
from contextlib import nullcontext

import dkt
from dkt.cli.commands import Given, running, show
from dkt.errors import InputError
from dkt.options import check_number


def sketch(given: Given) -> int:
    from dkt.store.container import Place

    x, out = given.pop("x"), given.pop("out")
    as_json, append = given.pop("json", False), given.pop("append", False)
    allow_rows, remote = given.pop("allow_rows", False), given.get("storage_options")
    if (last := given.pop("last", None)) is not None:
        check_number("--last", last, 0, whole=True)
        if not (append or given.keys() & {"by", "like"}):
            raise InputError("--last keeps the latest periods, and so needs --by.")
    with running(given), Place(out, remote).locked() if append else nullcontext():
        if append:
            earlier = dkt.load(out, storage_options=remote)
            if not isinstance(earlier, dkt.Sketch):
                raise InputError("--append needs OUT to be a sketch, and it holds something else.")
            made = earlier.extended(x, **given)
        else:
            made = dkt.sketch(x, **given)
        made = made if last is None else made.last(last)
        made.save(out, allow_rows=allow_rows, storage_options=remote)
    show(made, as_json)
    return 0


def monitor(given: Given) -> int:
    from dkt.store.container import Place

    reference, x, state = given.pop("reference"), given.pop("x"), given.pop("state")
    as_json, batch = given.pop("json", False), given.pop("batch", False)
    interval, remote = given.pop("watch", None), given.get("storage_options")
    if interval is not None and (batch or not 0 < interval < math.inf):
        raise InputError("--watch takes a number of seconds above 0, and does not go with --batch.")
    alpha, reference = given.pop("alpha", None), dkt.load(reference, storage_options=remote)
    with running(given):
        seen = None
        while True:
            # Other calls may share the state, so each look starts from what is saved.
            with Place(state, remote).locked():
                watcher = dkt.Monitor.resume(state, reference, alpha=alpha, storage_options=remote)
                status = watcher.update(x, **given) if batch else watcher.catch_up(x, **given)
                watcher.save(state, storage_options=remote)
            if status.alarm or interval is None:
                break
            if status.n_rows != seen:
                print(status)  # to stderr, as all is while running
            seen = status.n_rows
            time.sleep(interval)
    show(status, as_json)
    return int(status.alarm)
