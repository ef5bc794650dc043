"""Lets a test see every training step, and hold one until it has done its damage."""

import json
import os
import socket
import time
from pathlib import Path

import torch.distributed as dist


def note_step(folder, stage, rows, step):
    folder, rank = Path(folder), dist.get_rank() if dist.is_initialized() else 0
    event = {
        "job": f"{stage.lr} {rows}",  # a final run has more rows than a trial
        "step": step,
        "rank": rank,
        "pid": os.getpid(),
        "host": socket.gethostname(),
    }
    with (folder / "steps").open("a") as file:
        file.write(json.dumps(event) + "\n")
    while (folder / f"pause-{step}").exists():
        time.sleep(0.05)
    if step != stage.steps // 2 + 1:
        return
    started = {
        json.loads(line)["job"]
        for line in (folder / "steps").read_text().splitlines()
        if '"step": 4,' in line
    }
    for hold in folder.glob("hold-*"):
        if len(started) >= int(hold.name.removeprefix("hold-")):
            (folder / f"held-{os.getpid()}-{event['host']}").write_text(json.dumps(event))
            while hold.exists():
                time.sleep(0.05)
