# A cluster of your own Linux machines. Each needs SSH, rsync, and python3 with venv.
# Fill in the addresses, the user and the storage.
# Then, from this folder (docs/cluster.md has the rest):
#
#   ray up cluster-own.yaml
#   python sweeps/flickr8k_nmfo.py --cluster cluster-own.yaml
#   ray down cluster-own.yaml

cluster_name: captune-own

provider:
  type: local
  head_ip:  # such as 192.168.1.10
  worker_ips: []  # such as [192.168.1.11, 192.168.1.12]

auth:
  ssh_user:  # the same on every machine
  ssh_private_key: ~/.ssh/captune  # Ray copies it to the head, so make a key for this alone

metadata:
  storage:  # a folder that every machine mounts, such as /mnt/shared/captune, or an s3:// URI

# Not the whole folder: Ray would read all of .venv and runs/, even if told to leave them out.
file_mounts:
  ~/captune/cluster: cluster
  ~/captune/searchers: searchers
  ~/captune/sweeps: sweeps
  ~/captune/trainables: trainables
  ~/captune/pyproject.toml: pyproject.toml
  ~/captune/README.md: README.md
rsync_exclude: [__pycache__]

initialization_commands:
  - >-
    if grep -qs '"storage": null' ~/ray_bootstrap_config.yaml;
    then echo 'Fill in metadata.storage in the cluster file.'; exit 1; fi
setup_commands:
  - sh ~/captune/cluster/install.sh

# Ray's second autoscaler, its default, starts no workers on machines that are listed like this.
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
