"""How long a run trains."""

from forge.config.fields import BUDGETS, DEFAULT_SECONDS, Config, later_value


def budgets_of(config: Config) -> dict[str, float | None]:
    """Each of `BUDGETS`, or None where it is not set."""
    return {
        name: getattr(config, name) if name in Config.fields else later_value(config, name)
        for name in BUDGETS
    }


def progress(config: Config, **spent: float) -> float:
    """The largest share of any budget that is spent. `spent` has an entry for each that is set."""
    given = {name: budget for name, budget in budgets_of(config).items() if budget is not None}
    return max(
        spent[name] / budget for name, budget in (given or {"seconds": DEFAULT_SECONDS}).items()
    )
