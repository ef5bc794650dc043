# An autoscaling GPU cluster on AWS: `ray up cluster.yaml`, from this folder. See docs/clusters.md.
# Create the stack in docs/clusters/aws-stack.yaml first, then fill in the three values marked YOURS.
cluster_name: zsl  # the head's role may only touch instances with this name

provider:
  type: aws
  region: us-east-1  # YOURS: the stack's region
  cache_stopped_nodes: false  # terminate, since the disks of stopped nodes are billed

head_setup_commands:
  - echo 'export ZSL_WORKSPACE=s3://YOUR-BUCKET/runs' >> ~/zsl-env.sh  # YOURS: the stack's Bucket

available_node_types:
  head:
    resources: {CPU: 0}  # it runs the driver, and no trials
    node_config:
      <<: &every_node
        # A group that Ray made itself would admit SSH from anywhere.
        SecurityGroupIds: [sg-YOUR-GROUP]  # YOURS: the stack's SecurityGroup
        ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
      InstanceType: m6i.xlarge
      InstanceInitiatedShutdownBehavior: terminate  # for shut-down.sh; a stopped head's disk is billed
      IamInstanceProfile: {Name: zsl-head}
  gpu:
    min_workers: 0
    resources: {}  # Ray looks them up
    node_config:
      <<: *every_node
      InstanceType: g5.2xlarge  # one A10G and 8 cores
      IamInstanceProfile: {Name: zsl-worker}
      InstanceMarketOptions: {MarketType: spot}

head_node_type: head
max_workers: 4
upscaling_speed: 4.0
idle_timeout_minutes: 10

auth: {ssh_user: ubuntu}
auth_mode: token

# Not the whole folder: Ray reads every mounted file, excluded or not, and data and runs may lie here.
file_mounts:
  ~/zsl/orchestrator: orchestrator
  ~/zsl/models: models
  ~/zsl/search_spaces: search_spaces
  ~/zsl/pyproject.toml: pyproject.toml
  ~/zsl/constraints.txt: constraints.txt
  ~/zsl/README.md: README.md
  ~/shut-down.sh: docs/clusters/shut-down.sh
  ~/zsl/.git: .git  # for the commit that results record
rsync_exclude: [__pycache__, /config]  # git's config may hold a token

initialization_commands:
  # A new machine updates itself, and apt-get can wait for its lock only when installing.
  - cloud-init status --wait; for try in $(seq 60); do sudo apt-get -qq update && break; sleep 10; done
  - sudo apt-get -qq -o DPkg::Lock::Timeout=600 install python3-venv

setup_commands:
  - test -d ~/zsl-venv || python3 -m venv ~/zsl-venv
  - cd ~/zsl && ~/zsl-venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[cluster]'
  # Files that were not sent are no edits. The sweep records an unknown commit where git fails.
  - cd ~/zsl; git ls-files -z --deleted | git update-index -z --skip-worktree --stdin; true
  # Ray sends one usage report even when they are off, so it goes to a closed port.
  - echo 'export PATH=~/zsl-venv/bin:$PATH RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9' > ~/zsl-env.sh
  - grep -qs zsl-env.sh ~/.bashrc || echo 'source ~/zsl-env.sh' >> ~/.bashrc

worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
