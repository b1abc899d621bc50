"""``dkt migrate``: from a pickle of an earlier release to one of dkt's own files."""

import dkt
from dkt.cli.commands import Given
from dkt.errors import InputError


def migrate(given: Given) -> int:
    from dkt.report.fields import to_json
    from dkt.store.container import Place
    from dkt.store.pickles import from_pickle

    record, remote = from_pickle(given["old"]), given.get("storage_options")
    if not (place := Place(given["new"], remote)).is_vacant():
        raise InputError(f"{place.name} exists. Remove it, or give another path.")
    place.write(record, private=True, update=True)  # it may hold rows, as the pickle did
    found = dkt.load(given["new"], storage_options=remote)
    found = getattr(found, "status", found)
    if not given.get("json"):
        print(found)
    elif hasattr(found, "to_json"):
        print(found.to_json())
    else:
        print(to_json({"estimate": found.tolist() if hasattr(found, "tolist") else found}))
    return 0
