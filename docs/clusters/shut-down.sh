#!/bin/sh
# Ends the AWS cluster from its head, where cluster.yaml puts this file. Usage: sh shut-down.sh LOG

if ! grep -qs '"type": "aws"' ~/ray_bootstrap_config.yaml; then
    echo "This is not the head of an AWS cluster, so nothing was shut down." >&2
    exit 2
fi

# The head's disk goes with it, so the log is kept in the workspace's bucket.
python -c 'import sys; from orchestrator.core.store import Store
Store(sys.argv[1]).write(sys.argv[2], sys.stdin.buffer.read())' \
    "$(echo "$ZSL_WORKSPACE" | cut -d/ -f1-3)" "logs/$(date -u +%Y%m%d-%H%M%S).log" < "$1"

ray stop  # or the autoscaler could start new workers
until ray down --yes --workers-only ~/ray_bootstrap_config.yaml; do sleep 60; done
sudo shutdown -h now
