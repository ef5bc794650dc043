"""A laptop and two machines on a bridge. Each has its own network, processes, name and home."""

import subprocess
import sys
from pathlib import Path

import psutil

from tests.cluster.harness import ROOT, unshared

NODES = {"head": "192.0.2.11", "worker": "192.0.2.12"}
HOME = Path("/srv/home")  # on either machine

# The laptop runs laptop.sh of the lab's folder, and then each machine runs machine.sh.
LAPTOP = """
folder=$1; shift
mount -t tmpfs none /run
for file in $folder/etc/*; do mount --bind $file /etc/${file##*/}; done
hostname laptop
ip link set lo up
ip link add lab type bridge && ip address add 192.0.2.1/24 dev lab && ip link set lab up
. $folder/laptop.sh
while [ $# -gt 0 ]; do
    ip netns add $1
    ip link add to-$1 type veth peer name eth0 netns $1
    ip link set to-$1 master lab up
    ip -n $1 address add $2/24 dev eth0 && ip -n $1 link set eth0 up && ip -n $1 link set lo up
    nsenter --net=/run/netns/$1 unshare --pid --fork --mount-proc --uts --kill-child sh -ec "
        hostname $1; mount --bind $folder/$1 /srv; folder=$folder; . $folder/machine.sh" &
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


class Network:
    """Each machine's /srv is its own. Nothing outside can be reached, and `close` ends every process."""

    def __init__(self, laptop, nodes, tools):
        self.laptop, self.folder, self._nodes = laptop, laptop.folder / "lab", nodes
        kinds = ("--net", "--pid", "--uts", "--fork", "--mount-proc", "--kill-child")
        self._isolated = unshared(*kinds, tools=["ip", "nsenter", *tools])
        for name in ("etc", *(f"{node}/tmp" for node in nodes)):
            (self.folder / name).mkdir(parents=True)

    def boot(self, files):
        hosts = {"localhost": "127.0.0.1", "laptop": "192.0.2.1", **self._nodes}
        names = {"etc/hosts": "".join(f"{ip} {name}\n" for name, ip in hosts.items()), "etc/resolv.conf": ""}
        for name, text in (names | files).items():
            (self.folder / name).write_text(text)
        pairs = [word for pair in self._nodes.items() for word in pair]
        self.root = self.laptop.start([*self._isolated, "sh", "-ec", LAPTOP, "sh", self.folder, *pairs])

    def start(self, *command, **env):
        """On the laptop."""
        (inside,) = psutil.Process(self.root.pid).children()
        enter = ["nsenter", "--target", inside.pid, "--net", "--pid", "--mount", "--uts"]
        env = {"TMPDIR": str(self.laptop.temporary), **env}
        return self.laptop.start([*enter, f"--wd={self.laptop.cwd}", *command], **env)

    def processes(self):
        return psutil.Process(self.root.pid).children(recursive=True)

    def close(self):
        self.root.kill()
        self.root.wait()


class Lab(Network):
    """Machines for `ray up`, which the laptop reaches by SSH."""

    def __init__(self, laptop):
        super().__init__(laptop, NODES, tools=["sshd", "rsync", "tmux"])
        subprocess.run(["ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", self.folder / "key"], check=True)
        for name in NODES:
            self._furnish(self.folder / name)
        self._check_out()
        files = {
            "etc/passwd": f"lab:*:0:0::{HOME}:/bin/bash\n" + Path("/etc/passwd").read_text(),
            "sshd_config": SSHD.format(folder=self.folder),
            "laptop.sh": "mkdir /run/sshd",
            "machine.sh": "exec $(command -v sshd) -D -e -f $folder/sshd_config",
        }
        self.boot(files)
        self.root.until(lambda: self.root.said.count("Server listening") == len(NODES))

    def _furnish(self, disk):
        """An environment that borrows the packages of this one, which saves gigabytes a machine."""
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

    def home(self, node):
        return self.folder / node / "home"
