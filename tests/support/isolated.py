"""Run a command in a loopback-only network namespace, with the cluster's host names in /etc/hosts.

Start it under `unshare --map-root-user --net --mount`.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile

HOST_NAMES = "localhost postgres prefect phenomill-scheduler.phenomill phenomill-scheduler.phenomill.svc.cluster.local"
SIOCSIFFLAGS, IFF_UP = 0x8914, 0x1

if [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]:
    sys.exit("found an external network interface; run isolated.py under `unshare --net`")
with socket.socket() as control_socket:
    fcntl.ioctl(control_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
with tempfile.NamedTemporaryFile("w") as hosts_file:
    print("127.0.0.1", HOST_NAMES, socket.gethostname(), file=hosts_file, flush=True)
    subprocess.run(["mount", "--bind", hosts_file.name, "/etc/hosts"], check=True)
    sys.exit(subprocess.run(sys.argv[1:], env=os.environ | {"PHENOMILL_ISOLATED": "1"}).returncode)
