"""The built-in networks. The links of a sample share their weights, so each takes any number of antennas."""

from torch import nn

from chanest_xr.learn.models.deep_rx import DeepRx
from chanest_xr.learn.models.delay_net import DelayNet
from chanest_xr.learn.models.published import AdaFortiTran, Helena, PaperCnn, ReEsNet

MODELS: dict[str, type[nn.Module]] = {
    "paper_cnn": PaperCnn,
    "reesnet": ReEsNet,
    "helena": Helena,
    "adafortitran": AdaFortiTran,
    "delay_net": DelayNet,
    "deep_rx": DeepRx,
}
