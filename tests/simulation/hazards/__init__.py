"""The faults that a seed can draw: each public function of these modules is one spell of one."""

from inspect import isfunction

from tests.simulation.hazards import accounts, cluster, machine, market, operator

# They start in this order, so a change in it changes how a seed plays.
HAZARDS = {
    name: hazard
    for module in (cluster, market, accounts, machine, operator)
    for name, hazard in vars(module).items()
    if isfunction(hazard) and hazard.__module__ == module.__name__ and not name.startswith("_")
}
