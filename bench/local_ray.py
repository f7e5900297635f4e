"""A Ray cluster of two nodes on this machine, each with one core."""

import contextlib
import os
from collections.abc import Iterator

# Ray reads these when it is imported. The first keeps it on the loopback address.
ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@contextlib.contextmanager
def two_nodes(store_bytes: int) -> Iterator[None]:
    os.environ.update(ENVIRONMENT)
    import ray.cluster_utils

    cluster = ray.cluster_utils.Cluster()
    try:
        for _ in range(2):
            cluster.add_node(
                num_cpus=1,
                node_ip_address="127.0.0.1",
                include_dashboard=False,
                object_store_memory=store_bytes,
            )
        ray.init(address=cluster.address, logging_level="error")
        yield
    finally:
        ray.shutdown()
        cluster.shutdown()
