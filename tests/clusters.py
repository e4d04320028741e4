"""dask clusters that listen on loopback only."""

from distributed import LocalCluster


def local_cluster(workers, **options):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        # Even without a dashboard the scheduler opens a port for HTTP, by default a fixed one.
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        **options,
    )
