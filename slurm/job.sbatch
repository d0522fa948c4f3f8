#!/bin/bash
# Check the job's own nodes, then run the arguments on them:  sbatch job.sbatch python train.py
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=8

# Add --active for real traffic, and --srun-arg=--container-image=IMAGE to look from inside the job's container.
facts=fabric-$SLURM_JOB_ID.jsonl.gz
if ! fabriccheck run --save "$facts"; then
    bad=$(fabriccheck run --from "$facts" --format exclude)
    if [ -n "$bad" ]; then
        echo "Submit again with --exclude=$bad" >&2
        exit 1
    fi
fi

# Each task gets its own node's settings. With the TaskProlog installed, a plain `srun "$@"` will do.
srun fabriccheck env --from "$facts" -- "$@"
