"""`pgcore export`: a saved policy as ONNX or C."""

from pgcore.cli.flags import Parser
from pgcore.cli.saved import add_saved_policy
from pgcore.model.policy import Policy
from pgcore.training import runs


def main(argv: list[str]) -> None:
    parser = Parser("export", "Writes a policy that maps raw observations to its likeliest action.")
    add_saved_policy(parser)
    parser.add_argument("file", metavar="FILE", help="policy.onnx, or policy.h for a C99 header")
    parser.add_argument("--name", help="the C function's name")
    args = parser.parse(argv)
    Policy.load(runs.saved_file(args.run, args.best), threads=1).export(args.file, name=args.name)
    print(f"wrote {args.file}")
