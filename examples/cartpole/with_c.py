"""Builds cartpole.c as a shared library, and trains on it."""

import subprocess
import tempfile
from pathlib import Path

import pgcore


def make():
    source = Path(__file__).with_name("cartpole.c")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "cartpole.so")
        flags = ["-O2", "-shared", "-fPIC", "-I", pgcore.compiled.include_dir()]
        subprocess.run(["cc", *flags, source, "-o", library, "-lm"], check=True)
        return pgcore.compiled.load_library(library)


if __name__ == "__main__":
    env = make()
    trainer = pgcore.train(env, steps=30_000)
    print(pgcore.evaluate(trainer.policy, env, episodes=20, deterministic=True))
