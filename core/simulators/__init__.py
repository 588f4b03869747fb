"""Registry of simulated processes by the value of `--demo`."""

from plantmap.core.simulators.air import AirNetwork
from plantmap.core.simulators.base import Fault, Simulator
from plantmap.core.simulators.compressor import Compressor
from plantmap.core.simulators.five import FiveVariables
from plantmap.core.simulators.furnace import Furnace
from plantmap.core.simulators.reactor import Reactor
from plantmap.core.simulators.reactor4 import FourTagReactor
from plantmap.core.simulators.tennessee_eastman import TennesseeEastman

SIMULATORS: dict[str, type[Simulator]] = {
    "reactor": Reactor,
    "reactor4": FourTagReactor,
    "air": AirNetwork,
    "furnace": Furnace,
    "five": FiveVariables,
    "compressor": Compressor,
    "tep": TennesseeEastman,
}

__all__ = ["SIMULATORS", "Fault", "Simulator"]
