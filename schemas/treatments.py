"""Identify the control treatments."""

from collections.abc import Iterable

from .errors import SettingsError

_CONTROL_NAMES = {"control", "controls", "ctrl", "ctl", "ck", "watered", "wellwatered", "ww", "irrigated", "untreated"}


def find_control_treatments(treatments: Iterable[str], control_name: str | None) -> list[str]:
    """Return `[control_name]`, or if it is None, the `treatments` that have a conventional control name.

    Raises:
        SettingsError: `control_name` is not in `treatments`.
    """
    treatment_names = sorted(set(treatments))
    if control_name is None:
        return [name for name in treatment_names if "".join(filter(str.isalnum, name)).lower() in _CONTROL_NAMES]
    if control_name not in treatment_names:
        raise SettingsError(
            f"no plant has the control treatment {control_name!r}; the treatments are: {', '.join(treatment_names)}"
        )
    return [control_name]
