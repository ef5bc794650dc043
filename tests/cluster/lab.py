"""A laptop and two machines on a bridge. Each has its own network, processes, name and home."""

import subprocess
import sys
from pathlib import Path

import psutil

from tests.cluster.harness import ROOT, unshared

NODES = {"head": "192.0.2.11", "worker": "192.0.2.12"}
HOME = Path("/srv/home")  # on either machine

LAPTOP = """
folder=$1; shift
mount -t tmpfs none /run && mkdir /run/sshd
for file in passwd hosts resolv.conf; do mount --bind $folder/$file /etc/$file; done
ip link set lo up
ip link add lab type bridge && ip address add 192.0.2.1/24 dev lab && ip link set lab up
while [ $# -gt 0 ]; do
    ip netns add $1
    ip link add to-$1 type veth peer name eth0 netns $1
    ip link set to-$1 master lab up
    ip -n $1 address add $2/24 dev eth0 && ip -n $1 link set eth0 up && ip -n $1 link set lo up
    nsenter --net=/run/netns/$1 unshare --pid --fork --mount-proc --uts --kill-child sh -ec "
        hostname $1; mount --bind $folder/$1 /srv; exec $(command -v sshd) -D -e -f $folder/sshd_config" &
    shift 2
done
wait
"""

# With no package index, the launch file's `pip install` must find every pinned version installed.
SSHD = """
HostKey {folder}/key
AuthorizedKeysFile {folder}/key.pub
ListenAddress 0.0.0.0
PermitRootLogin prohibit-password
StrictModes no
PidFile none
SetEnv TMPDIR=/srv/tmp TMUX_TMPDIR=/srv/tmp PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 CUDA_VISIBLE_DEVICES=
"""


class Lab:
    def __init__(self, laptop):
        tools = ["ip", "nsenter", "sshd", "rsync", "tmux"]
        isolated = unshared("--net", "--pid", "--fork", "--mount-proc", "--kill-child", tools=tools)
        self.laptop, self.folder = laptop, laptop.folder / "lab"
        self.folder.mkdir()
        subprocess.run(["ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", self.folder / "key"], check=True)
        files = {
            "passwd": f"lab:*:0:0::{HOME}:/bin/bash\n" + Path("/etc/passwd").read_text(),
            "hosts": "127.0.0.1 localhost\n" + "".join(f"{ip} {name}\n" for name, ip in NODES.items()),
            "resolv.conf": "",
            "sshd_config": SSHD.format(folder=self.folder),
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
        for name in NODES:
            self._furnish(self.folder / name)
        self._check_out()

        pairs = [word for pair in NODES.items() for word in pair]
        self.root = laptop.start([*isolated, "sh", "-ec", LAPTOP, "sh", self.folder, *pairs])
        self.root.until(lambda: self.root.said.count("Server listening") == len(NODES))

    def _furnish(self, disk):
        """An environment that borrows the packages of this one, which saves gigabytes a machine."""
        (disk / "tmp").mkdir(parents=True)
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", disk / "home/zsl-venv"], check=True)
        (packages,) = disk.glob("home/zsl-venv/lib/*/site-packages")
        borrowed = [path for path in sys.path if path.endswith("site-packages")]
        (packages / "borrowed.pth").write_text("\n".join(borrowed))
        script = disk / "home/zsl-venv/bin/ray"
        script.write_text(f"#!{HOME}/zsl-venv/bin/python\nfrom ray.scripts.scripts import main\nmain()\n")
        script.chmod(0o755)

    def _check_out(self):
        """The laptop works in a repository of its own, with the files as they are now."""
        copy = "git ls-files -z --cached --others --exclude-standard | rsync -0 --files-from=- . $0"
        subprocess.run(["sh", "-ec", copy, self.laptop.cwd], cwd=ROOT, check=True)
        commit = (
            "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a; git rev-parse HEAD"
        )
        self.commit = self.laptop.start(["sh", "-ec", commit]).ended().strip()

    def start(self, *command):
        """On the laptop."""
        (inside,) = psutil.Process(self.root.pid).children()
        enter = ["nsenter", "--target", inside.pid, "--net", "--pid", "--mount", f"--wd={self.laptop.cwd}"]
        return self.laptop.start([*enter, *command], TMPDIR=str(self.laptop.temporary))

    def home(self, node):
        return self.folder / node / "home"

    def processes(self):
        return psutil.Process(self.root.pid).children(recursive=True)

    def close(self):
        self.root.kill()
        self.root.wait()
