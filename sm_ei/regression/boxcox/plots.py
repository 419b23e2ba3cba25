"""The plot of the profile likelihood of λ."""

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from sm_ei.base.plotting import BLUE, RED, prepare_axes
from sm_ei.regression.boxcox.profile import MAX_LMBDA, Profile


def plot_profile(
    profile: Profile, fixed_lmbda: float | None, alpha: float, ax: Axes | None
) -> Figure:
    """Plot the profile around its maximum, extended to include any ``fixed_lmbda``."""
    mle, half_width = profile.mle, 4.5 * np.sqrt(profile.variance)
    lmbda = mle if fixed_lmbda is None else fixed_lmbda
    low = min(mle - half_width, lmbda - half_width / 9)
    high = max(mle + half_width, lmbda + half_width / 9)
    grid = np.linspace(max(low, profile.min_lmbda), min(high, MAX_LMBDA), 41)
    figure, ax = prepare_axes(ax, 6, 4.5)
    interval = np.clip(profile.conf_int(alpha), grid[0], grid[-1])
    label = f"{100 * (1 - alpha):g}% interval"
    ax.axvspan(*interval, color=BLUE, alpha=0.12, linewidth=0, label=label)
    ax.plot(grid, [*map(profile.loglike, grid)], color=BLUE)
    ax.plot(mle, profile.loglike(mle), "o", color=BLUE, label=f"Best: λ = {mle:.3f}")
    if fixed_lmbda is not None:
        ax.axvline(lmbda, color=RED, linestyle="--", linewidth=1, label=f"Used: λ = {lmbda:g}")
    ax.set(xlabel="Power λ", ylabel="Profile log-likelihood")
    ax.legend(loc="lower center", fontsize="small")
    return figure
