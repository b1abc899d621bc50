"""What a test would cost, from metadata alone."""

from dataclasses import dataclass

import numpy as np

from dkt.designs.features import FeatureDesign
from dkt.designs.local import LocalDesign
from dkt.run.layout import Layout
from dkt.run.tasks import Call, all_sources, calls_of, chunk_rows, is_fed


def in_units(size: float) -> str:
    """A number of bytes, in decimal units."""
    power = min(int(np.log10(max(size, 1)) // 3), 5)
    return f"{size / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


@dataclass(frozen=True)
class Plan:
    """The cost of a test. Sizes are in bytes, uncompressed."""

    discrepancy: str
    design: str
    resampling: str
    names: tuple[str, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    n_used: tuple[int, ...]
    bytes: int
    """Of the inputs."""
    bytes_read: int
    tasks: int
    pairs: int
    """Of two rows, or of a row and a landmark or frequency."""
    memory: int
    """The most that one task needs. A worker runs one on each of its threads."""

    def __str__(self) -> str:
        inputs = zip(self.names, self.rows, self.columns, strict=True)
        lines = [
            *(("Input", f"{name}: {n:,} rows x {width:,} columns") for name, n, width in inputs),
            ("Design", f"{self.design}, {self.resampling} resampling"),
            ("Rows used", " and ".join(f"{n:,}" for n in self.n_used)),
            ("Bytes read", f"{in_units(self.bytes_read)} of {in_units(self.bytes)}"),
            ("Tasks", f"{self.tasks:,}"),
            ("Pairs", f"{self.pairs:.3g}"),
            ("Memory", f"{in_units(self.memory)} for each thread"),
        ]
        title = f"Plan for the {self.discrepancy.upper()} test"
        return "\n".join([title, *(f"  {label:<11}{text}" for label, text in lines)])


def _summary_bytes(layout: Layout) -> int:
    """Of the summary of everything."""
    kernels = [choice.most_kernels for choice in layout.choices]
    groups, design = sum(grouping.n_groups for grouping in layout.groupings), layout.design
    if isinstance(design, FeatureDesign):
        return 8 * groups * int(np.prod([count * design.per_kernel for count in kernels]))
    groups = design.n_groups if isinstance(design, LocalDesign) else groups
    return 8 * groups**2 * int(np.prod(kernels))


def task_memory(layout: Layout, calls: list[Call]) -> int:
    sources = all_sources(layout.problem.inputs)
    row_bytes = [source.width * source.itemsize for source in sources]
    fed = [is_fed(source) for source in sources]
    # A source that reads for itself holds a chunk twice: as it is stored, and decoded.
    held = [0 if source.in_memory else 2 * chunk_rows(source) for source in sources]
    rows = max(
        sum(row_bytes[s] * (b - a if fed[s] else held[s]) for lanes in c.reads for s, a, b in lanes)
        for c in calls
    )
    items = layout.survey.items_held
    if isinstance(layout.design, FeatureDesign):
        items += 2 * layout.design.per_kernel
    itemsize = np.dtype(layout.choices[0].dtype).itemsize
    return rows + items * layout.survey.item_width * itemsize + 2 * _summary_bytes(layout)


def plan_of(layout: Layout) -> Plan:
    problem, sources = layout.problem, all_sources(layout.problem.inputs)
    calls = calls_of(layout.survey, sources)
    row_bytes = [source.width * source.itemsize for source in sources]
    return Plan(
        discrepancy=problem.discrepancy,
        design=repr(layout.design),
        resampling=str(layout.resampling),
        names=tuple(source.name for source in problem.sources),
        rows=problem.sizes,
        columns=tuple(source.width for source in problem.sources),
        n_used=layout.n_used,
        bytes=sum(size * n for size, n in zip(row_bytes, problem.sizes, strict=False)),
        bytes_read=sum(row_bytes[s] * (b - a) for c in calls for r in c.reads for s, a, b in r),
        tasks=len(calls),
        pairs=layout.n_pairs,
        memory=task_memory(layout, calls),
    )
