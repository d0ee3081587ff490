"""`pgcore measure`: the variance and bias of a gradient estimator."""

import json
from typing import Any

import numpy as np

from pgcore import presets
from pgcore.analysis.measure import Measurement, measure_estimator, require_no_update_settings
from pgcore.cli import flags
from pgcore.cli.errors import UsageError
from pgcore.training import runs

DESCRIPTION = """Draws independent gradient estimates at a fixed policy, and prints their variance
and, on a tabular problem, their bias. The settings choose the estimator, as for `pgcore train`."""
_ROWS = 12
_COLUMNS = ("mean", "standard_error", "variance", "exact", "bias")


def _parser() -> flags.Parser:
    parser = flags.Parser("measure", DESCRIPTION, add_help=False, usage="%(prog)s ENV [flags]")
    add = parser.add_argument
    add("env", nargs="?", metavar="ENV", help="an id, module:Env-v0, or a compiled library")
    add("-h", "--help", action="store_true", help="show this, with the settings for ENV and --algo")
    add("--algo", default="reinforce", metavar="NAME", help="any that has a gradient [reinforce]")
    add("--policy", metavar="RUN", help="a saved policy, with its critics [the untrained policy]")
    add("--exact-values", action="store_true", help="use the true values as the critic")
    add("--estimates", type=int, default=1000, metavar="N", help="batches to draw [1000]")
    add("--burn-in", type=int, metavar="N", help="least steps before a window [time limit, or 200]")
    add("--seed", type=int, default=0, metavar="N", help="one seed gives one result [0]")
    add("--threads", type=int, metavar="N", help="[all cores]")
    add("--no-preset", action="store_true", help="leave the environment's tuned preset out")
    add("--json", action="store_true", help="print every parameter's figures as JSON")
    flags.add_settings(parser)
    return parser


def main(argv: list[str]) -> None:
    parser = _parser()
    args = parser.parse(argv)
    preset_env = None if args.no_preset else args.env
    if args.help:
        print(parser.format_help())
        print(flags.settings_help(presets.resolve_config(preset_env, args.algo)))
        return
    if args.env is None:
        raise UsageError("name an environment, before any flags: pgcore measure ShortCorridor-v0")
    policy = runs.saved_file(args.policy) if args.policy else None
    given = flags.given_settings(args)
    require_no_update_settings(given)
    result = measure_estimator(
        args.env,
        config=presets.resolve_config(preset_env, args.algo, given),
        policy=policy,
        values="exact" if args.exact_values else None,
        estimates=args.estimates,
        burn_in=args.burn_in,
        seed=args.seed,
        threads=args.threads,
    )
    print(json.dumps(_as_dict(result)) if args.json else _as_text(result))


def _as_dict(result: Measurement) -> dict[str, Any]:
    columns = {name: getattr(result, name) for name in _COLUMNS}
    return {
        "estimates": len(result.estimates),
        "steps_per_estimate": result.steps_per_estimate,
        "total_variance": result.total_variance,
    } | {name: None if column is None else column.tolist() for name, column in columns.items()}


def _as_text(result: Measurement) -> str:
    count, size = result.estimates.shape
    names = [name for name in _COLUMNS if getattr(result, name) is not None]
    lines = [
        f"{count} estimates of {result.steps_per_estimate:.6g} steps each, on average",
        f"total variance {result.total_variance:.6g}",
        "parameter" + "".join(f"{name.replace('_', ' '):>16}" for name in names),
    ]
    for index in np.sort(np.argsort(-result.variance, kind="stable")[:_ROWS]):
        lines.append(f"{index:9}" + "".join(f"{getattr(result, n)[index]:16.5g}" for n in names))
    if size > _ROWS:
        lines.append(f"these are the {_ROWS} noisiest of {size} parameters; --json lists all")
    if result.why_not_exact:
        lines.append(f"the bias is unknown: {result.why_not_exact}")
    return "\n".join(lines)
