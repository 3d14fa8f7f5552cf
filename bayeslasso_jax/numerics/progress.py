"""The progress bar of the loops that run on the host."""

import warnings

from tqdm import TqdmWarning, std

# In a notebook without ipywidgets, tqdm warns as it falls back on a bar of text, which is enough.
with warnings.catch_warnings(action="ignore", category=TqdmWarning):
    from tqdm.auto import tqdm


def progress_bar(total: int, unit: str, show: bool | None) -> tqdm:
    """With ``show`` None, the bar appears only on a terminal."""
    return tqdm(total=total, unit=unit, disable=None if show is None else not show, leave=False)


def notice(text: str) -> std.tqdm:
    """A line on a terminal, for as long as the ``with`` block lasts."""
    return std.tqdm(desc=text, bar_format="{desc}", disable=None, leave=False)
