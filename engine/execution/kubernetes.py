"""Create a run's workers with the Dask Kubernetes operator, and delete them when it ends."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from ...schemas.errors import ClusterError

try:
    import kr8s
    from kr8s.objects import new_class
except ImportError:
    raise ClusterError("cluster.kubernetes needs phenomill's extra: pip install '.[kubernetes]'") from None

_API_VERSION = "kubernetes.dask.org/v1"
_DaskCluster: Any = new_class("DaskCluster", _API_VERSION)
_DaskWorkerGroup: Any = new_class("DaskWorkerGroup", _API_VERSION)
_POD_NAMESPACE_PATH = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_DELETE_TIMEOUT_SECONDS = 300


def _get_current_namespace() -> str:
    api = kr8s.api()
    # Under a Pod's service account there is no context, and kr8s would return "default".
    return api.namespace if api.auth.active_context else _POD_NAMESPACE_PATH.read_text()


class WorkerGroup:
    """A group of a DaskCluster's workers that is deleted when the run ends.

    Scaling down is not enough: the operator removes only workers that have connected, and leaves pending ones.
    """

    def __init__(self, cluster: str, namespace: str | None) -> None:
        self._cluster_name = cluster
        with self._translate_errors():
            cluster_resource = _DaskCluster(
                {"metadata": {"name": cluster}}, namespace=namespace or _get_current_namespace()
            )
            cluster_resource.refresh()
        self.scheduler_address = f"tcp://{cluster}-scheduler.{cluster_resource.namespace}.svc.cluster.local:8786"
        labels = {"dask.org/cluster-name": cluster, "dask.org/component": "workergroup"}
        metadata = {"name": f"{cluster}-run", "namespace": cluster_resource.namespace, "labels": labels}
        spec = {"cluster": cluster, "worker": cluster_resource.spec.worker.to_dict()}
        self._manifest = {"apiVersion": _API_VERSION, "kind": "DaskWorkerGroup", "metadata": metadata, "spec": spec}
        self._group = None

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Raised by the HTTP client, the kubeconfig loader or the API server.
            raise ClusterError(f"the DaskCluster {self._cluster_name!r} cannot be used: {error}") from None

    def set_replica_count(self, worker_count: int) -> None:
        """Scale the group to `worker_count` workers, creating it on the first call."""
        with self._translate_errors():
            if self._group:
                self._group.patch({"spec": {"worker": {"replicas": worker_count}}})
                return
            self._manifest["spec"]["worker"]["replicas"] = worker_count
            # A killed run's group may still exist, perhaps with an older image.
            with suppress(kr8s.NotFoundError):
                _delete_group(previous_group := _DaskWorkerGroup(self._manifest))
                deadline = time.monotonic() + _DELETE_TIMEOUT_SECONDS
                while previous_group.exists():
                    if time.monotonic() > deadline:
                        raise TimeoutError(
                            f"the previous run's workers did not terminate within {_DELETE_TIMEOUT_SECONDS} s; "
                            "see `kubectl get pods`"
                        )
                    time.sleep(0.2)
            self._group = _DaskWorkerGroup(self._manifest)
            self._group.create()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._translate_errors(), suppress(kr8s.NotFoundError):
            if self._group:
                _delete_group(self._group)


def _delete_group(group: Any) -> None:
    """Delete `group` after its workers, which the operator would otherwise count in the next group of the same name."""
    group.delete(propagation_policy="Foreground")
