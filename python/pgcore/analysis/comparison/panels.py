"""A plot's lines, and which panel each goes in."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pgcore._base.checks import did_you_mean
from pgcore.analysis.comparison.curves import RETURNS
from pgcore.analysis.comparison.statistics import Values
from pgcore.analysis.comparison.study import ALL_SETTINGS, describe_setting
from pgcore.config import setting_hint


class Line(list[Values]):
    """Each seed's curve for one environment and config."""

    def __init__(self, curves: Iterable[Values], settings: Mapping[str, Any], measure: str) -> None:
        super().__init__(curves)
        self.settings = settings
        """Those that apply to it."""
        self.measure = measure


Curves = Mapping[tuple[str, str], Line]
"""By environment and config."""


def require_metric(y: str | None, known: Collection[str]) -> None:
    if y not in RETURNS and y not in known:
        others = f"; there is {', '.join(sorted(known))}" if known else ""
        raise ValueError(f"no run has recorded {y!r}{did_you_mean(str(y), known) or others}")


def panel_names(curves: Curves, setting: str) -> dict[str, list[str]]:
    """Each environment's values of the setting, as a label words them. It must vary somewhere."""
    if setting not in ALL_SETTINGS:
        hint = setting_hint(setting, ALL_SETTINGS)
        raise ValueError(f"cannot make panels by {setting!r}: there is no such setting{hint}")
    names: dict[str, list[str]] = {env: [] for env, _ in curves}
    for (env, _), line in curves.items():
        if setting in line.settings:
            names[env].append(describe_setting(setting, line.settings[setting]))
    names = {env: list(dict.fromkeys(words)) for env, words in names.items()}
    if all(len(words) < 2 for words in names.values()):
        raise ValueError(f"cannot make panels by {setting!r}: no two configs differ in it")
    return names


def split(curves: Curves, setting: str) -> Curves:
    """Moves `setting=value` from each label to its panel's title.

    A config that the setting does not apply to is drawn in all its environment's panels.
    """
    names = panel_names(curves, setting)
    panels: dict[tuple[str, str], Line] = {}
    for (env, label), line in curves.items():
        applies = setting in line.settings
        own = [describe_setting(setting, line.settings[setting])] if applies else names[env]
        kept = ", ".join(word for word in label.split(", ") if word not in own) or "run"
        for title in [f"{env}, {name}" for name in own] or [env]:
            panels[title, label if (title, kept) in panels else kept] = line
    return panels
