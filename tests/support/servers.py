"""Real servers for `make test-cluster`: SeaweedFS for S3, and a Kubernetes control plane with the Dask operator."""

import base64
import json
import os
import re
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from support.processes import BIN, is_reachable, start_process, wait_until

ACCESS_KEY_ID, SECRET_ACCESS_KEY, BUCKET = "dummy-key", "dummy-s3cret-value", "phenotyping"
S3_PORT, PROXY_PORT = 18333, 18334
AWS_ENVIRONMENT = {
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{PROXY_PORT}",
    "AWS_ACCESS_KEY_ID": ACCESS_KEY_ID,
    "AWS_SECRET_ACCESS_KEY": SECRET_ACCESS_KEY,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class S3Server:
    """SeaweedFS behind a TCP proxy that records each request's method and path."""

    def __init__(self, directory):
        self.directory, self.requests, self._exit_stack = directory, [], ExitStack()
        self.error_codes_by_pattern = {}  # Maps a path regex to the S3 error code that matching GETs receive.
        identity = {
            "name": "test",
            "credentials": [{"accessKey": ACCESS_KEY_ID, "secretKey": SECRET_ACCESS_KEY}],
            "actions": ["Admin"],
        }
        (directory / "identities.json").write_text(json.dumps({"identities": [identity]}))
        threading.Thread(
            target=self._run_proxy, args=[socket.create_server(("127.0.0.1", PROXY_PORT))], daemon=True
        ).start()

    def start(self):
        options = "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=256"
        options += f" -volume.max=40 -s3 -s3.port={S3_PORT} -s3.port.iceberg=0 -s3.config=identities.json"
        options += " -volume.port=18080 -volume.port.grpc=28080 -s3.localSocket=s3.sock -filer.localSocket=filer.sock"
        self._exit_stack.enter_context(
            start_process(["weed", "server", *options.split()], self.directory / "log", cwd=self.directory)
        )
        wait_until(lambda: is_reachable(f"http://127.0.0.1:{S3_PORT}/healthz"), description="S3")

    def stop(self):
        self._exit_stack.close()

    def _run_proxy(self, listener):
        def forward_stream(source, target, is_request):
            with suppress(OSError):
                while data := source.recv(1 << 18):
                    if is_request and (request_line := re.match(rb"(GET|PUT|HEAD|POST|DELETE) (\S+) HTTP", data)):
                        self.requests.append((request_line[1].decode(), request_line[2].decode()))
                        codes = [
                            code
                            for pattern, code in self.error_codes_by_pattern.items()
                            if re.search(pattern, request_line[2].decode())
                        ]
                        if codes and request_line[1] == b"GET":
                            body = f"<Error><Code>{codes[0]}</Code><Message>refused</Message></Error>"
                            header = f"HTTP/1.1 403 Forbidden\r\nContent-Length: {len(body)}\r\n\r\n"
                            source.sendall((header + body).encode())
                            continue
                    target.sendall(data)
            for connection in (source, target):
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
            source.close()

        while client := listener.accept()[0]:
            try:
                server = socket.create_connection(("127.0.0.1", S3_PORT))
            except OSError:
                client.close()
                continue
            for stream_arguments in ((client, server, True), (server, client, False)):
                stream_arguments[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=forward_stream, args=stream_arguments, daemon=True).start()


class KubernetesCluster:
    def __init__(self, directory):
        self.directory = directory
        self.admin_kubeconfig = self.write_kubeconfig("admin", "dummy-admin-token", directory)

    @staticmethod
    def write_kubeconfig(user, token, directory):
        cluster = {"server": "https://127.0.0.1:16443", "certificate-authority": str(directory / "certs/apiserver.crt")}
        config = {"apiVersion": "v1", "kind": "Config", "current-context": "test"}
        config["clusters"] = [{"name": "test", "cluster": cluster}]
        config["users"] = [{"name": user, "user": {"token": token}}]
        config["contexts"] = [{"name": "test", "context": {"cluster": "test", "user": user, "namespace": "phenomill"}}]
        (path := directory / f"{user}.kubeconfig").write_text(json.dumps(config))
        return str(path)

    def run_kubectl(self, *arguments, stdin=None, check=True):
        process = subprocess.run(
            ["kubectl", "--kubeconfig", self.admin_kubeconfig, *arguments], input=stdin, capture_output=True, text=True
        )
        assert not (check and (process.returncode or "PodSecurity" in process.stderr)), process.stderr
        return process.stdout

    def get_resource(self, *arguments):
        return json.loads(self.run_kubectl("get", *arguments, "-o", "json"))


@contextmanager
def run_control_plane(directory):
    """Run etcd, the API server, the controller manager and the Dask operator, and yield a `KubernetesCluster`."""
    import dask_kubernetes

    cluster, log_path = KubernetesCluster(directory), directory / "log"
    (directory / "tokens.csv").write_text("dummy-admin-token,admin,1,system:masters\n")
    subprocess.run(["openssl", "genrsa", "-out", directory / "sa.key"], check=True, capture_output=True)
    etcd_url = "http://127.0.0.1:23790"
    api_server_command = f"""kube-apiserver --etcd-servers={etcd_url}
        --bind-address=127.0.0.1 --advertise-address=127.0.0.1
        --secure-port=16443 --endpoint-reconciler-type=none --cert-dir=certs --token-auth-file=tokens.csv
        --authorization-mode=RBAC --service-account-key-file=sa.key --service-account-signing-key-file=sa.key
        --service-account-issuer=https://127.0.0.1:16443 --service-cluster-ip-range=10.96.0.0/24"""
    controllers_option = "--controllers=deployment,replicaset,statefulset,garbagecollector,serviceaccount"
    manager_command = [
        "kube-controller-manager",
        "--kubeconfig",
        cluster.admin_kubeconfig,
        "--leader-elect=false",
        "--secure-port=0",
    ]
    crd_directory = Path(dask_kubernetes.__file__).parent / "operator/deployment/helm/dask-kubernetes-operator/crds"
    operator_command = [
        BIN / "kopf",
        "run",
        "-m",
        "dask_kubernetes.operator.controller",
        "--standalone",
        "--all-namespaces",
    ]
    with ExitStack() as stack:
        for command in (
            f"etcd --data-dir etcd --listen-client-urls {etcd_url} --advertise-client-urls {etcd_url}",
            api_server_command,
        ):
            stack.enter_context(start_process(command.split(), log_path, cwd=directory))
        wait_until(
            lambda: cluster.run_kubectl("get", "--raw", "/readyz", check=False) == "ok", description="the API server"
        )
        cluster.run_kubectl("apply", "--server-side", "-f", crd_directory)
        stack.enter_context(start_process([*manager_command, controllers_option], log_path))
        stack.enter_context(
            start_process(operator_command, directory / "operator.log", {"KUBECONFIG": cluster.admin_kubeconfig})
        )
        yield cluster


@contextmanager
def emulate_kubelet(cluster):
    """Run each Pod of the phenomill image as a process with the Pod's environment, without a container runtime."""
    pod_stacks, stop_event, errors = {}, threading.Event(), []

    def reconcile_pods():
        try:
            while not stop_event.wait(1):
                pods = {pod["metadata"]["name"]: pod for pod in cluster.get_resource("pods")["items"]}
                for name in pod_stacks.keys() - pods.keys():
                    pod_stacks.pop(name).close()
                for name in pods.keys() - pod_stacks.keys():
                    pod_stacks[name] = ExitStack()
                    if "/phenomill:" in pods[name]["spec"]["containers"][0]["image"]:
                        pod_stacks[name].enter_context(_run_pod(cluster, pods[name]))
        except Exception as error:
            errors.append(error)

    (thread := threading.Thread(target=reconcile_pods)).start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
        for pod in pod_stacks.values():
            pod.close()
        assert not errors


# Only the Pod's directory and the cache of compiled kernels are writable.
_POD_SCRIPT = f"""
    for path in "$PWD" "{Path(__file__).parents[2] / "engine"}"; do mount --bind "$path" "$path" || exit; done
    cd "$PWD" && mount --bind run /var/run && mount -o remount,bind,ro / || exit
    while true; do "$@"; sleep 2; done
"""


def _run_pod(cluster, pod):
    def read_resource_data(kind, reference):
        if reference.get("optional"):
            return {reference["key"]: ""}
        values = cluster.get_resource(kind, reference["name"])["data"]
        return {key: base64.b64decode(value).decode() if kind == "secret" else value for key, value in values.items()}

    (pod_directory := cluster.directory / pod["metadata"]["name"]).mkdir()
    (pod_directory / "run").mkdir()
    spec, (container,), env = pod["spec"], pod["spec"]["containers"], {}
    for source in container.get("envFrom", ()):
        env |= (
            read_resource_data("secret", source["secretRef"])
            if "secretRef" in source
            else read_resource_data("configmap", source["configMapRef"])
        )
    for entry in container.get("env", ()):
        reference = entry.get("valueFrom", {}).get("secretKeyRef")
        env[entry["name"]] = read_resource_data("secret", reference)[reference["key"]] if reference else entry["value"]
    for volume in spec["volumes"]:
        for name, text in read_resource_data("configmap", volume["configMap"]).items() if "configMap" in volume else ():
            (pod_directory / name).write_text(text)
    env = {name: re.sub("^/tmp", str(pod_directory), value) for name, value in env.items()}
    del env["NUMBA_CACHE_DIR"]  # Reuse the kernels that are already compiled.
    if spec.get("automountServiceAccountToken", True):
        (account_directory := pod_directory / "run/secrets/kubernetes.io/serviceaccount").mkdir(parents=True)
        (account_directory / "token").write_text(
            cluster.run_kubectl("create", "token", spec["serviceAccountName"]).strip()
        )
        (account_directory / "namespace").write_text(pod["metadata"]["namespace"])
        shutil.copy(cluster.directory / "certs/apiserver.crt", account_directory / "ca.crt")
    env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "16443", "TMPDIR": str(pod_directory)}
    arguments = [re.sub(r"\$\((\w+)\)", lambda name: env[name[1]], argument) for argument in container["command"]]
    command = [
        BIN / arguments[0],
        *(argument.replace("/etc/phenomill", str(pod_directory)) for argument in arguments[1:]),
    ]
    # Restart on exit, as a kubelet would, and do not inherit the test's AWS, Prefect or Kubernetes variables.
    restart_command = ["unshare", "--mount", "sh", "-c", _POD_SCRIPT, "sh", *command]
    unset_variables = {name for name in os.environ if name.startswith(("AWS_", "PREFECT_", "KUBE"))}
    return start_process(
        ["env", *(f"-u{name}" for name in unset_variables - env.keys()), *restart_command],
        pod_directory / "log",
        env,
        cwd=pod_directory,
    )
