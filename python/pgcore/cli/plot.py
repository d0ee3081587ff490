"""Draw learning curves from the folders of `pgcore train` and `pgcore compare`."""

from pathlib import Path

from pgcore.analysis.comparison.plotting import X_LABELS, check_plot, plot_curves
from pgcore.analysis.comparison.saved import read_curves
from pgcore.analysis.comparison.statistics import STATISTICS
from pgcore.cli.flags import Parser


def add_plot_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("--x", choices=X_LABELS, default="steps", help="the plot's horizontal axis [steps]")
    add("--y", metavar="KEY", help="the metric, such as success_rate or info/KEY [the return]")
    add("--statistic", choices=STATISTICS, default="mean", help="its average over seeds [mean]")
    add("--panels", metavar="SETTING", help="a panel for each value of a setting that varies")


def main(argv: list[str]) -> None:
    parser = Parser("plot", __doc__)
    add = parser.add_argument
    add("folder", nargs="+", type=Path, help="runs, comparisons, or folders that hold them")
    add("-o", "--out", type=Path, default="curves.png", help="a .png, .pdf or .svg [curves.png]")
    add_plot_flags(parser)
    args = parser.parse(argv)
    check_plot(args.out)
    plot_curves(read_curves(args.folder, args.y), args.out, args.x, args.statistic, args.panels)
    print(f"Wrote {args.out}")
