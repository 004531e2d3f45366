"""What the sweep scripts share: their options, and where figures go."""

import argparse
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

_unconfirmed: list[str] = []


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("--quick", action="store_true", help="a smaller size, which takes seconds")
    parser.add_argument("--figures", type=Path, default=Path("figures"), help="the folder for the figure")
    return parser.parse_args()


def save(figure: Figure, folder: Path) -> None:
    """Save the figure under the script's name. This ends a script: it fails if a claim was not confirmed."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{Path(sys.argv[0]).stem}.png"
    figure.savefig(path, dpi=130)
    print(f"Saved {path}")
    if _unconfirmed:
        sys.exit(1)


def verdict(claim: str, holds: object) -> None:
    if not holds:
        _unconfirmed.append(claim)
    print(f"{'CONFIRMED' if holds else 'NOT CONFIRMED'}: {claim}")


def slope(x: ArrayLike, y: ArrayLike) -> float:
    """The least-squares slope of y on x. Pass logarithms to fit a rate."""
    return float(np.polyfit(np.asarray(x, float), np.asarray(y, float), 1)[0])
