"""The published networks. Each takes one link at a time, so MIMO links share its weights."""

from collections.abc import Callable

from torch import nn

from chanest_xr.estimators.protocol import Grid
from chanest_xr.learn.models.helena import Helena
from chanest_xr.learn.models.paper_cnn import PaperCnn
from chanest_xr.learn.models.reesnet import ReEsNet

MODELS: dict[str, Callable[[Grid], nn.Module]] = {"paper_cnn": PaperCnn, "reesnet": ReEsNet, "helena": Helena}
