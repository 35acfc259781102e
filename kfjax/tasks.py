"""The tasks that `kf.simulate` and the other verbs can take."""

from kfjax.simulation.binary_tasks import Bernoulli as bernoulli
from kfjax.simulation.binary_tasks import Reversal as reversal
from kfjax.simulation.gain_loss import GainLoss as gain_loss
from kfjax.simulation.linear import Linear as linear
from kfjax.simulation.replay import Matched as matched
from kfjax.simulation.replay import Replay as replay
from kfjax.simulation.tasks import FromMeans as from_means
from kfjax.simulation.tasks import Grid as grid
from kfjax.simulation.tasks import Horizon as horizon
from kfjax.simulation.tasks import Restless as restless
from kfjax.simulation.tasks import SafeRisky as safe_risky
from kfjax.simulation.tasks import Stationary as stationary
from kfjax.simulation.tasks import daw2006

__all__ = [
    "bernoulli",
    "daw2006",
    "from_means",
    "gain_loss",
    "grid",
    "horizon",
    "linear",
    "matched",
    "replay",
    "restless",
    "reversal",
    "safe_risky",
    "stationary",
]
