"""Coverage alone would pass on the bounds, so tests of the adjusted interval also ask this."""


def compute_width_over_bounds(table):
    """The adjusted intervals' summed width over that of the bounds."""
    widths = table.eval("adjusted_upper - adjusted_lower"), table.eval("bound_upper - bound_lower")
    return widths[0].sum() / widths[1].sum()
