"""``dkt check`` and ``dkt scan``."""

import dkt
from dkt.cli.commands import EXIT_CODES, Given, output_path, running, showing, write_report


def check(given: Given) -> int:
    reference, x, as_json = given.pop("reference"), given.pop("x"), given.pop("json", False)
    report = output_path(given, "report", ".html", ".htm")
    with running(given):
        result = dkt.check(reference, x, **given)
    with showing(result.to_json() if as_json else str(result)):
        write_report(result, report)
    return EXIT_CODES[result.verdict]


def scan(given: Given) -> int:
    from dkt.report import timeline

    x, as_json = given.pop("x"), given.pop("json", False)
    report = output_path(given, "report", ".html", ".htm")
    with running(given):
        found = dkt.scan(x, **given)
    with showing(timeline.scan_as_json(found) if as_json else timeline.describe_scan(found)):
        write_report(found, report)
    return EXIT_CODES[found.attrs["verdict"]]
