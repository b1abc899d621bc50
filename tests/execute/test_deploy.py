"""The files in deploy/, on real Slurm, MPI and Kubernetes daemons in a network of their own.

These take minutes and need root, so they run only under ``pytest -m deploy``.
"""

import json
import os
import re
import shutil
import sys
from importlib.metadata import distributions
from pathlib import Path

import dask
import pytest
import yaml

import dkt
from dkt.cli.parser import parse
from tests.cluster_tools import ROOT, only_if_asked, output, started, write_samples

MANIFEST = ROOT / "deploy/kubernetes.yaml"
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
SITE = "--jobs 2 --cores 1 --memory 2GB --interface site0"
COMMAND = "mmd x.zarr y.zarr --seed 1 --json"


@pytest.fixture
def at_site(request, tmp_path_factory):
    """Runs a shell script at a site, in a folder with the samples and a copy of deploy/."""
    only_if_asked(request, "deploy")
    folder = tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT / "deploy", folder / "deploy")

    def run(site, script, code=0):
        alone = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
        command = [*alone, "bash", ROOT / f"tests/{site}_site.sh", "bash", "-ec", script]
        with started(command, cwd=folder, PATH=PATH) as process:
            return output(process, code)

    run.folder, run.stores = folder, write_samples(folder)
    return run


def check_result(text, at_site):
    assert json.loads(text)["pvalue"] == dkt.mmd_test(*at_site.stores, rng=1).pvalue
    assert not list(at_site.folder.glob(".d*")), "keys were left behind"


def check_network(logs, at_site):
    """Dask speaks TLS on the site's network, and its status pages listen on loopback."""
    assert "tls://10.3.0.1" in logs and "tcp://" not in logs
    listening = set((at_site.folder / "listening").read_text().split())
    pages = re.findall(r"dashboard at: .*:(\d+)", logs)
    hosts = {a.rpartition(":")[0] for a in listening if a.rpartition(":")[2] in pages}
    assert hosts == {"127.0.0.1"}


@pytest.mark.deploy
@pytest.mark.parametrize("mode", ["", "--adaptive"])
def test_slurm(at_site, mode):
    drained = 'while [ -n "$(squeue --noheader)" ]; do sleep 0.2; done'
    check_result(
        at_site("slurm", f"python deploy/slurm.py {SITE} {mode} {COMMAND}; {drained}"), at_site
    )
    logs = "".join(log.read_text() for log in at_site.folder.glob("slurm-*.out"))
    check_network(logs, at_site)


@pytest.mark.deploy
def test_slurm_goes_on_after_its_time_limit(at_site):
    # Slurm sends this signal ahead of the limit. Here it comes once some waves have been saved.
    script = f"""
        sbatch --output client.out deploy/resume.sbatch {SITE} {COMMAND} --progress >&2
        until grep -qsE "mmd: +[1-9][0-9]%" client.out; do sleep 0.05; done
        scancel --batch --signal USR1 1
        until scontrol show job 1 | grep -qE "JobState=(COMPLETED|FAILED)"; do sleep 0.5; done
        scontrol show job 1
    """
    for seed, path in enumerate(at_site.stores):
        dkt.datasets.gaussian(2_000_000, 6, rng=seed, chunks=50_000).to_zarr(path, mode="w")
    job = at_site("slurm", script)
    assert "Restarts=1" in job and "ExitCode=0:0" in job
    first, second = (at_site.folder / "client.out").read_text().split("dkt: interrupted")
    assert "mmd:   0%" in first and "mmd:   0%" not in second
    check_result(second[second.index("{\n") :], at_site)


@pytest.mark.deploy
def test_the_slurm_notebook(at_site):
    notebook = (ROOT / "notebooks/6-slurm.ipynb").read_text()
    edited = notebook.replace(r"interface\": None", r"interface\": \"site0\"")
    (at_site.folder / "slurm.ipynb").write_text(edited)
    at_site("slurm", "jupyter execute --inplace slurm.ipynb")
    assert "No difference found" in (at_site.folder / "slurm.ipynb").read_text()
    check_network((at_site.folder / "slurm-1.out").read_text(), at_site)


@pytest.mark.deploy
def test_mpi(at_site):
    submit = "INTERFACE=site0 sbatch --wait --ntasks 4 --cpus-per-task 1 --error log"
    library = Path(shutil.which("mpiexec")).parents[1] / "lib/libmpi.so"  # as conda lays it out
    script = f"""
        [ ! -e {library} ] || export MPI4PY_LIBMPI={library}
        {submit} --output result deploy/mpi.sbatch {COMMAND}
        {submit}2 deploy/mpi.sbatch mmd x.zarr y.zarr --alpha 0.99 --seed 1 || echo code $?
    """
    assert "code 1" in at_site("slurm", script)
    check_result((at_site.folder / "result").read_text(), at_site)
    check_network((at_site.folder / "log").read_text(), at_site)


@pytest.mark.deploy
def test_the_manifests_meet_the_operators_schema(at_site):
    (operator,) = distributions(name="dask-kubernetes")
    (crd,) = (path for path in operator.files if path.match("crds/daskjob.yaml"))
    (at_site.folder / "wrong.yaml").write_text(MANIFEST.read_text().replace("replicas:", "copies:"))
    script = f"""
        kubectl create -f {crd.locate()}
        until kubectl get daskjobs; do sleep 0.5; done
        kubectl create --validate=strict -f deploy/kubernetes.yaml
        kubectl create --validate=strict -f wrong.yaml 2>&1 || true
    """
    text = at_site("kubernetes", script)
    assert "networkpolicy.networking.k8s.io/dkt created" in text
    assert "daskjob.kubernetes.dask.org/dkt created" in text
    assert 'unknown field "spec.cluster.spec.worker.copies"' in text


@pytest.mark.deploy
def test_the_containerfile_passes_hadolint(request):
    only_if_asked(request, "deploy")
    with started(["hadolint", "deploy/Containerfile"], PATH=PATH) as process:
        assert output(process) == ""


def test_the_manifests_command_parses():
    _, job = yaml.safe_load_all(MANIFEST.read_text())
    program, *arguments = job["spec"]["job"]["spec"]["containers"][0]["args"]
    assert program == "dkt" and parse(arguments)["scheduler"] == "$(DASK_SCHEDULER_ADDRESS)"


def test_the_manifests_client_waits_for_a_slow_image_pull():
    _, job = yaml.safe_load_all(MANIFEST.read_text())
    given = {v["name"]: v["value"] for v in job["spec"]["job"]["spec"]["containers"][0]["env"]}
    wait = dask.config.get(
        "distributed.comm.timeouts.connect", config=dask.config.collect_env(given)
    )
    assert dask.utils.parse_timedelta(wait) >= 600
