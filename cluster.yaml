# A cluster on AWS: a small head, and spot GPU workers that start when trials need them.
# From this folder, with AWS credentials set (docs/cluster.md has the rest):
#
#   captune prepare-aws     # once
#   ray up cluster.yaml
#   python sweeps/flickr8k_nmfo.py --cluster cluster.yaml
#   ray down cluster.yaml

cluster_name: captune  # the launch templates below are named after it
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # terminate nodes, or their disks go on being paid for

auth:
  ssh_user: ubuntu

metadata:
  stack: cluster/aws-stack.yaml  # the images, roles, firewall and bucket

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it reads the dataset and steers the search, but trains nothing
    node_config:
      LaunchTemplate: {LaunchTemplateName: captune-head, Version: $Latest}
      InstanceType: m7i.xlarge
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu-worker:
    min_workers: 0
    resources: {CPU: 8, GPU: 1}  # change these with the InstanceType
    node_config:
      LaunchTemplate: {LaunchTemplateName: captune-worker, Version: $Latest}
      InstanceType: g6.2xlarge  # one NVIDIA L4, of 24 GB
      InstanceMarketOptions: {MarketType: spot}
      InstanceInitiatedShutdownBehavior: terminate
      BlockDeviceMappings: *disk
    initialization_commands:
      # Only the head ends workers, so one that has lost its head must end itself.
      - sudo systemd-run --on-active=30min --on-unit-active=5min sh -c 'pgrep -x raylet || poweroff'

# Not the whole folder: Ray would read all of .venv and runs/, even if told to leave them out.
file_mounts:
  ~/captune/cluster: cluster
  ~/captune/searchers: searchers
  ~/captune/sweeps: sweeps
  ~/captune/trainables: trainables
  ~/captune/pyproject.toml: pyproject.toml
  ~/captune/README.md: README.md
rsync_exclude: [__pycache__]

setup_commands:
  - sh ~/captune/cluster/ubuntu-packages.sh python3-venv
  - sh ~/captune/cluster/install.sh
head_setup_commands:
  - sh ~/captune/cluster/ubuntu-packages.sh default-jre-headless  # for METEOR

# The first autoscaler, as in cluster-own.yaml: it is the one that `make test-cluster` runs.
# `ray up` sets OMP_NUM_THREADS=1, which would hold a trial with several cores to one.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n hard; unset OMP_NUM_THREADS; RAY_enable_autoscaler_v2=0
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n hard; unset OMP_NUM_THREADS; ray start --address=$RAY_HEAD_IP:6379
