"""What a test would cost, from metadata alone."""

import math
from dataclasses import dataclass

from dkt.designs import FeatureDesign
from dkt.engine.layout import Layout
from dkt.execute.memory import in_units, process_memory, task_memory


@dataclass(frozen=True, repr=False)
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

    def worker_memory(self, threads: int = 1) -> int:
        """The peak of a worker process with this many threads, Python and its libraries too."""
        return process_memory(self.memory, min(threads, self.tasks))

    def __str__(self) -> str:
        inputs = zip(self.names, self.rows, self.columns, strict=True)
        idle = in_units(self.worker_memory(0))
        lines = [
            *(("Input", f"{name}: {n:,} rows x {width:,} columns") for name, n, width in inputs),
            ("Design", f"{self.design}, {self.resampling} resampling"),
            ("Rows used", " and ".join(f"{n:,}" for n in self.n_used)),
            ("Bytes read", f"{in_units(self.bytes_read)} of {in_units(self.bytes)}"),
            ("Tasks", f"{self.tasks:,}"),
            ("Pairs", f"{self.pairs:.3g}"),
            ("Memory", f"{idle} for each process, and {in_units(self.memory)} for each thread"),
        ]
        title = f"Plan for the {self.discrepancy.upper()} test"
        return "\n".join([title, *(f"  {label:<11}{text}" for label, text in lines)])

    __repr__ = __str__


def _fixed_memory(layout: Layout) -> int:
    """Of any landmarks, which a task holds twice, and of a summary of everything and its copy."""
    design, groups = layout.design, sum(layout.way.slots)
    if isinstance(design, FeatureDesign):
        return 8 * design.per_kernel * layout.way.item_width + 16 * groups * layout.n_features
    return 16 * groups**2 * math.prod(choice.most_kernels for choice in layout.choices)


def plan_of(layout: Layout) -> Plan:
    problem, sources = layout.problem, layout.sources
    calls = layout.work(None).calls
    row_bytes = [source.width * source.itemsize for source in sources]
    return Plan(
        discrepancy=problem.discrepancy.name,
        design=repr(layout.design),
        resampling=str(layout.resampling),
        names=tuple(source.name for source in problem.sources),
        rows=problem.sizes,
        columns=tuple(sum(v.width // v.span for v in own.variables) for own in problem.sources),
        n_used=layout.n_used,
        bytes=sum(size * n for size, n in zip(row_bytes, problem.sizes, strict=False)),
        bytes_read=sum(row_bytes[s] * (b - a) for c in calls for r in c.reads for s, a, b in r),
        tasks=len(calls),
        pairs=layout.n_pairs,
        memory=task_memory(calls, sources) + _fixed_memory(layout),
    )
