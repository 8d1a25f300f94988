#!/usr/bin/env bash
# sbatch deploy/slurm.sh CONFIG.yaml [OPTIONS...]
#
# NOT RUN under Slurm. A test runs it with stand-ins for srun and scontrol.
#
#SBATCH --job-name=braid
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# This goes to the ranks, and not to this shell. Allow for a step and a save.
#SBATCH --signal=USR1@600

# A lost rank is tried again on the same nodes, whose shared memory has the last snapshot.
for _ in 1 2 3; do
  srun --kill-on-bad-exit=0 braid train "$@"
  status=$?
  case $status in
    0 | 2) exit "$status" ;;
    75) exec scontrol requeue "$SLURM_JOB_ID" ;;
  esac
done
exit "$status"
