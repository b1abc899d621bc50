"""Carry out an estimate, from its layout to a number for each kernel."""

from dkt.designs.features import Fourier
from dkt.discrepancies.hsic import JointRows
from dkt.discrepancies.mmd import TwoSamples
from dkt.inference import estimates
from dkt.inference.signs import contrasts
from dkt.kernels.distances import Floats
from dkt.run.execute import serial_blas
from dkt.run.layout import lay_out_estimate
from dkt.run.options import EstimateOptions, generator, seed_from
from dkt.run.problem import Problem
from dkt.run.readings import Reading
from dkt.run.study import Study

_SORTED_REMEDY = "Use design=dkt.Complete(), on every so many rows if there are very many."
_FEWEST_CHECKED = 256


def run_estimate(problem: Problem, options: EstimateOptions) -> Floats:
    layout, biased = lay_out_estimate(problem, options), options.estimator.endswith("v")
    rng = generator(seed_from(options.rng), "estimate")
    with serial_blas():
        study = Study.begin(layout, rng)
        summary, reading = study.summary(), Reading(study)
        if isinstance(layout.form, JointRows):
            return estimates.fourth_order_hsic(summary, problem.sizes[0], biased=biased)
        if isinstance(layout.form, TwoSamples):
            if isinstance(layout.design, Fourier):
                return estimates.two_sample_fourier(summary, study.tools.maps[0], biased=biased)
            return estimates.two_sample(summary, biased=biased)
        if isinstance(layout.design, Fourier):
            return contrasts(reading.runs(summary, rng), rng, gap=False, paired=False)[0].statistics
        if reading.incomplete and min(problem.sizes) >= _FEWEST_CHECKED:
            reading.refuse_ordered(
                summary, only_sorted=options.design != "auto", remedy=_SORTED_REMEDY
            )
        return estimates.mean_core(summary, reading.n_groups, biased=biased) * study.fitted.factor
