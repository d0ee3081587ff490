"""For tests that run the command."""

import pgcore
from pgcore.training import runs

SMALL = (
    "--no-preset --threads 1 --hidden 4 --num-envs 2 --num-steps 16 --epochs 1 --eval-episodes 3"
)
TRAIN = f"train CartPole-v1 {SMALL}"


def weights(run):
    return pgcore.Policy.load(runs.saved_file(run)).parameters
