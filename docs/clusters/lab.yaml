# Your own machines over SSH: `ray up docs/clusters/lab.yaml`, from the project's folder. See docs/clusters.md.
# Fill in the values marked YOURS.
cluster_name: zsl-lab

provider:
  type: local
  head_ip: YOUR-HEAD  # YOURS: an address at which the workers reach it
  worker_ips: [YOUR-WORKER]  # YOURS

auth:
  ssh_user: YOUR-USER  # YOURS
  ssh_private_key: ~/.ssh/zsl-lab  # YOURS: Ray copies it to the head, so make one for these machines alone

head_setup_commands:
  - echo 'export ZSL_WORKSPACE=/YOUR-SHARED-FOLDER/runs' >> ~/zsl-env.sh  # YOURS: or an s3:// address

auth_mode: token

# Not the whole folder: Ray reads every mounted file, excluded or not, and data and runs may lie here.
file_mounts:
  ~/zsl/orchestrator: orchestrator
  ~/zsl/models: models
  ~/zsl/search_spaces: search_spaces
  ~/zsl/pyproject.toml: pyproject.toml
  ~/zsl/constraints.txt: constraints.txt
  ~/zsl/README.md: README.md
  ~/zsl/.git: .git  # for the commit that results record
rsync_exclude: [__pycache__, /config]  # git's config may hold a token

setup_commands:
  - test -d ~/zsl-venv || python3 -m venv ~/zsl-venv
  - cd ~/zsl && ~/zsl-venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[cluster]'
  # Files that were not sent are no edits. The sweep records an unknown commit where git fails.
  - cd ~/zsl; git ls-files -z --deleted | git update-index -z --skip-worktree --stdin; true
  # Ray sends one usage report even when they are off, so it goes to a closed port.
  - echo 'export PATH=~/zsl-venv/bin:$PATH RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9' > ~/zsl-env.sh
  - grep -qs zsl-env.sh ~/.bashrc || echo 'source ~/zsl-env.sh' >> ~/.bashrc

# Each node uses the address at which SSH reached it, since a machine may have several.
# Ray's newer autoscaler never starts the workers of a list of machines.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n $(ulimit -Hn); RAY_enable_autoscaler_v2=0 ray start --head --port=6379
    --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3)
    --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n $(ulimit -Hn); ray start --address=$RAY_HEAD_IP:6379
    --node-ip-address=$(echo $SSH_CONNECTION | cut -d' ' -f3)
