"""The arguments that choose a saved policy."""

from pgcore.cli.flags import Parser


def add_saved_policy(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder, or an .npz file")
    parser.add_argument("--best", action="store_true", help="take the run's best.npz")
