"""The bytes that pass between Dask's processes while workers read from an S3 server.

    python -m benchmarks.traffic --gigabytes 10

The scheduler and each worker have a network namespace of their own, with one link to a bridge for
Dask and one to a bridge for MinIO. The kernel's counters on those links give the figures, headers
and heartbeats included. It needs root, iproute2 and minio, and touches no network outside.
"""

import argparse
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time

import dask.array as da
import s3fs
import zarr

import dkt
from benchmarks.common import header, machine, row
from benchmarks.processes import cluster, process
from dkt.execute.memory import in_units

WORKERS = 2
NETWORKS = {"dask": "10.1.0", "store": "10.2.0"}
HERE = 254  # the client and MinIO are on the bridges themselves


def ip(command):
    return subprocess.run(["ip", *command.split()], check=True, stdout=subprocess.PIPE).stdout


def build_network():
    os.makedirs("/run/netns", exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run/netns"], check=True)
    ip("link set lo up")
    for name, prefix in NETWORKS.items():
        ip(f"link add {name} up type bridge")
        ip(f"address add {prefix}.{HERE}/24 dev {name}")
    for host in range(WORKERS + 1):
        ip(f"netns add host{host}")
        ip(f"-n host{host} link set lo up")
        for name, prefix in NETWORKS.items():
            ip(f"link add {name}{host} up master {name} type veth peer {name} netns host{host}")
            ip(f"-n host{host} address add {prefix}.{host + 1}/24 dev {name}")
            ip(f"-n host{host} link set dev {name} up")


def place(host):
    return ["ip", "netns", "exec", f"host{host}"], f"{NETWORKS['dask']}.{host + 1}"


def sent(network):
    """Each packet once: what the hosts put on the bridge, and what this process did."""
    links = {link["ifname"]: link["stats64"] for link in json.loads(ip("-json -stats link"))}
    ports = [links[f"{network}{host}"]["rx"]["bytes"] for host in range(WORKERS + 1)]
    return sum(ports) + links[network]["tx"]["bytes"]


def write_stores(gigabytes, options):
    for _ in range(100):
        try:
            s3fs.S3FileSystem(**options).mkdir("data")
            break
        except Exception:
            time.sleep(0.2)
    rows, urls = int(gigabytes * 1e9 / 512), ["s3://data/x.zarr", "s3://data/y.zarr"]
    for seed, url in enumerate(urls):
        sample = dkt.datasets.gaussian(rows, 64, rng=seed)
        layout = {"shape": sample.shape, "chunks": sample.chunksize, "dtype": sample.dtype}
        array = zarr.create_array(url, **layout, compressors=None, storage_options=options)
        da.store(sample, array, lock=False)
    return urls


def main(gigabytes):
    build_network()
    address, secret = f"{NETWORKS['store']}.{HERE}:9000", secrets.token_hex(16)
    options = {"key": "benchmark", "secret": secret, "endpoint_url": f"http://{address}"}
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with tempfile.TemporaryDirectory() as folder:
        settings = {"MINIO_ROOT_USER": "benchmark", "MINIO_ROOT_PASSWORD": secret, "HOME": folder}
        settings |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
        server = ["minio", "server", "--quiet", "--address", address, f"{folder}/disk"]
        with process(server, env=os.environ | settings, stdout=subprocess.DEVNULL):
            urls = write_stores(gigabytes, options)
            with cluster(WORKERS, place=place):
                before = {name: sent(name) for name in NETWORKS}
                result = dkt.mmd_test(*urls, storage_options=options, rng=0)
                between, read = (sent(name) - before[name] for name in NETWORKS)
    size = 256 * sum(result.n_used)
    print(machine())
    header("Input", "To and from MinIO", "Between Dask's processes", "Share of the input")
    row(*map(in_units, (size, read, between)), f"{between / size:.3%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gigabytes", type=float, default=10, help="x and y together")
    given = parser.parse_args()
    if os.getpid() != 1:
        # The links, the mount and every process that is started all end with these namespaces.
        alone = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
        os.execvp("unshare", [*alone, sys.executable, "-m", "benchmarks.traffic", *sys.argv[1:]])
    main(given.gigabytes)
