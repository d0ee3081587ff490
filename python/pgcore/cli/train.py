"""`pgcore train`: from flags and files to a trainer and its run folder."""

import argparse
import shlex
import time
import warnings
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from pgcore import checkpoint, presets
from pgcore._base import mpi
from pgcore.cli import flags, options
from pgcore.cli.errors import UsageError, report
from pgcore.cli.signals import StopSignals
from pgcore.cli.training import train_run
from pgcore.config import ALGORITHMS, FUNCTIONS, Config
from pgcore.env_ids import names_code
from pgcore.training import runs
from pgcore.training.trainer import Trainer

DESCRIPTION = """Trains a policy, writes a run folder and prints the evaluated return.
Settings come from the algorithm's defaults, then the preset, then --config, then flags."""


def _parser() -> flags.Parser:
    parser = flags.Parser("train", DESCRIPTION, add_help=False, usage="%(prog)s ENV [flags]")
    add = parser.add_argument
    add("name", nargs="?", metavar="ENV", help="an id, module:Env-v0, module:make, or a library")
    add("-h", "--help", action="store_true", help="show this, with the settings for ENV and --algo")
    add("--env", help="the same as ENV")
    add("--algo", metavar="NAME", help=f"{', '.join(ALGORITHMS)} [{presets.DEFAULT_ALGORITHM}]")
    add("--seed", type=int, metavar="N", help="one seed gives one result [0]")
    add("--threads", type=int, metavar="N", help="[all cores]")
    add("--config", metavar="FILE", help="a TOML file of settings")
    add("--no-preset", action="store_true", help="leave the environment's tuned preset out")
    add("--init", metavar="RUN", help="start from a saved policy, with a new optimiser")
    add("--out", metavar="FOLDER", help="the run folder, new or empty [runs/ENV-ALGO-N]")
    add("--resume", metavar="RUN", help="continue a run; --steps may lengthen it")
    add("--mpi", action="store_true", help="share the environments among mpiexec's ranks")
    add("--quiet", action="store_true", help="show no progress")
    options.add_flags(parser)
    flags.add_settings(parser)
    return parser


def main(argv: list[str]) -> int:
    parser = _parser()
    args = parser.parse(argv)
    if args.name and args.env not in (None, args.name):
        raise UsageError(f"the environment is given twice: {args.name} and --env {args.env}")
    args.env = args.env or args.name
    if args.help:
        preset_env = None if args.no_preset else args.env
        print(parser.format_help())
        print(flags.settings_help(presets.resolve_config(preset_env, args.algo)))
        return 0
    if not args.mpi:
        if mpi.launched():
            warnings.warn("without --mpi, each rank trains a policy of its own", stacklevel=1)
        return _train(args, None)
    with mpi.world() as comm:
        try:
            return _train(args, comm)
        except KeyboardInterrupt:
            raise SystemExit("pgcore: interrupted; resume from the last checkpoint") from None
        except Exception as error:
            if comm.Get_rank() > 0:
                time.sleep(1)  # if all ranks have this error, rank 0 reports it and ends the job
            raise SystemExit(report(error)) from None


def _train(args: argparse.Namespace, comm: Any) -> int:
    chosen = options.choose(args, args.resume)
    with StopSignals() as signals:
        with signals.interruptible():
            trainer, preset = (_resume(args, comm), False) if args.resume else _start(args, comm)
        with closing(trainer):
            env, folder = str(trainer.env), args.resume
            if not folder and trainer.ranks.rank == 0:
                folder = runs.new_folder(env, trainer.config.algo, args.out)
            origin = f"\nwith its preset, which `pgcore envs {env}` shows" if preset else ""
            if trainer.source.route and (trainer.source.native or trainer.config.async_envs):
                origin += f"\nit runs {trainer.source.route}"  # the trainer warns of any other
            init = _earlier_init(args.resume) if args.resume else args.init
            with runs.Run(trainer.ranks.first(folder), trainer, env, init) as run:
                return train_run(run, chosen, signals, args.quiet, origin)


def _earlier_init(folder: str) -> str | None:
    with suppress(OSError, ValueError):  # a resume needs only the checkpoint
        return runs.read_config(Path(folder, runs.CONFIG)).init
    return None


def _recipe(args: argparse.Namespace) -> tuple[runs.Recipe, list[dict[str, Any]]]:
    """The config file, and the layers of settings from it and from the flags."""
    recipe = runs.read_config(args.config) if args.config else runs.Recipe()
    given = flags.given_settings(args)
    if "env_kwargs" in given and isinstance(recipe.settings.get("env_kwargs"), dict):
        given["env_kwargs"] = recipe.settings["env_kwargs"] | given["env_kwargs"]
    for name in FUNCTIONS:
        if (named := recipe.settings.pop(name, None)) and name not in given:
            raise UsageError(
                f"{args.config} has the {name} {named!r}, and pgcore runs no code that a file "
                f"names: give it again, with {flags.flag_of(name)}"
            )
    return recipe, [recipe.settings, given]


def _start(args: argparse.Namespace, comm: Any) -> tuple[Trainer, bool]:
    """A new trainer, and whether it took a preset."""
    recipe, layers = _recipe(args)
    env, algo = args.env or recipe.env, args.algo or recipe.algo
    if env and not args.env and names_code(env):
        raise UsageError(
            f"{args.config} is for {env!r}, and pgcore runs no code that a file names: give the "
            "environment again, with --env"
        )
    if recipe.init and not args.init:
        raise UsageError(
            f"{args.config} is of a run that began from a saved policy, which may have changed "
            f"since: give that again, with --init {shlex.quote(recipe.init)}"
        )
    init = runs.saved_file(args.init) if args.init else None
    if init:
        inherited: dict[str, Any] = {}
        info = runs.read_info(init)
        if info.config is not None and (not env or env == info.env_id):  # the run's own task
            inherited |= info.config.model_dump(include={"max_episode_steps"}, exclude_none=True)
        if not env or env == info.env_id:
            given = [layer.pop("env_kwargs") for layer in layers if "env_kwargs" in layer]
            env, inherited["env_kwargs"] = info.environment(env, given[-1] if given else None)
        layers.insert(0, inherited)
    if not env:
        raise UsageError("name an environment, before any flags: pgcore train CartPole-v1")
    preset_env = env if recipe.preset and not args.no_preset else None
    config = presets.resolve_config(preset_env, algo, *layers)
    if recipe.format:  # a flag may leave some of a run's settings with no effect
        config = config.suggesting(recipe.settings.keys() - layers[-1].keys())
    seed = (recipe.seed or 0) if args.seed is None else args.seed
    trainer = Trainer(env, config, seed=seed, threads=args.threads, init=init, comm=comm)
    with ExitStack() as on_failure:
        on_failure.callback(trainer.close)
        if recipe.format == 2 and not layers[-1].keys() & FUNCTIONS:
            # But one that had none in the file itself was added by hand.
            own = presets.resolve_config(None, recipe.algo, recipe.settings)
            own.fitted(trainer.source.situation)
        on_failure.pop_all()
    return trainer, bool(presets.preset_for(preset_env, config.algo))


def _resume(args: argparse.Namespace, comm: Any) -> Trainer:
    if args.init or (args.out and Path(args.out).resolve() != Path(args.resume).resolve()):
        raise UsageError("--resume goes on in the run's own folder: it takes no --init or --out")
    if Path(args.resume).is_file():
        raise UsageError(f"--resume takes a run folder, and {args.resume} is a file")
    path = runs.saved_file(args.resume)
    config = _resumed_config(args, checkpoint.read_info(path))
    trainer = Trainer.load(
        path,
        env=args.env,
        env_kwargs=config.env_kwargs,
        threads=args.threads,
        comm=comm,
        **{name: getattr(config, name, None) for name in FUNCTIONS},
    )
    trainer.config = trainer.config.replace(steps=config.steps)
    return trainer


def _resumed_config(args: argparse.Namespace, info: checkpoint.Info) -> Config:
    """The saved config with its new `steps`. Anything else may be repeated, but not changed."""
    saved = info.config
    if saved is None:
        raise ValueError(f"{info.path} holds only a policy: start from it with --init")

    def keep(name: str, asked: Any, had: Any) -> None:
        if asked != had:
            raise UsageError(
                f"{name} is {asked!r}, but a resumed run keeps its {had!r}; to go on from its "
                f"policy with other settings, use --init {args.resume}"
            )

    recipe, layers = _recipe(args)
    if info.env_id is not None:
        keep("the environment", args.env or recipe.env or info.env_id, info.env_id)
    keep("algo", presets.config_class(args.algo or recipe.algo or saved.algo).algo, saved.algo)
    keep("seed", next(s for s in (args.seed, recipe.seed, info.seed) if s is not None), info.seed)
    config = saved.replace(**layers[0]).replace(**layers[1])
    if config.steps != saved.steps and config.steps < info.steps:
        raise UsageError(f"--steps counts from the run's start, and it has {info.steps:,} already")
    for name, value in config:
        if name not in ("steps", "env_kwargs", *info.functions):
            keep(name, value, getattr(saved, name))
    for name in config.env_kwargs.keys() - info.withheld_kwargs:
        keep(f"env_kwargs.{name}", config.env_kwargs[name], saved.env_kwargs.get(name))
    return config
