"""The public names, which ``dkt`` hands on."""

from dkt.api import hsic, hsic_test, ksd, ksd_test, mmd, mmd_test, plan
from dkt.designs.features import Fourier, Nystrom
from dkt.designs.local import Block, Diagonal, Linear, Random
from dkt.designs.quadratic import Complete, Cross
from dkt.designs.thinned import Thinned
from dkt.discrepancies.models import Gaussian
from dkt.errors import InputError
from dkt.presets import hsicagginc, ksdagg, ksdagginc, mmdagg, mmdagginc, mmdfuse
from dkt.report.result import Result
from dkt.run.planning import Plan

__all__ = [
    "Block",
    "Complete",
    "Cross",
    "Diagonal",
    "Fourier",
    "Gaussian",
    "InputError",
    "Linear",
    "Nystrom",
    "Plan",
    "Random",
    "Result",
    "Thinned",
    "hsic",
    "hsic_test",
    "hsicagginc",
    "ksd",
    "ksd_test",
    "ksdagg",
    "ksdagginc",
    "mmd",
    "mmd_test",
    "mmdagg",
    "mmdagginc",
    "mmdfuse",
    "plan",
]
