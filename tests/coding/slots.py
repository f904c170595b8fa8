"""A recipe's slots in memory, with their detector."""

from dataclasses import replace

import numpy as np

import chanest_xr as cx
from chanest_xr.dataset.observations import Observer, grid_of
from chanest_xr.packing import unpack_links
from chanest_xr.scoring.detection import Detector
from tests.support import recipe


class Slots:
    def __init__(self, source, code_rate=None, **settings):
        dataset = (cx.simulate(source) if isinstance(source, cx.Recipe) else source).compute()
        self.grid = grid_of(dataset)
        self.detector = Detector.of(dataset, self.grid, code_rate, **settings)
        self.block = {name: dataset[name].to_numpy().T for name in Detector.names}
        self.input = unpack_links(dataset["h_input"].to_numpy().T, self.grid.tx, self.grid.rx)
        self.truth = unpack_links(dataset["h_true"].to_numpy().T, self.grid.tx, self.grid.rx)
        self._observer = Observer(dataset, (), needs_received=True, purpose="a test")
        self.block |= {name: dataset[name].to_numpy().T for name in self._observer.names}

    def observation(self):
        return replace(self._observer(self.block), decoder=self.detector.batch(self.block).decoder)

    def score(self, channel=None, llr=None):
        return self.detector.batch(self.block).score(channel, llr)


def in_white_noise(snr_db, code_rate=None, **settings):
    slots = Slots(recipe(scenario__snr_db=snr_db, **settings), code_rate)
    sent = slots.block["x_sent"]
    slots.block["y_received"] = sent + np.random.default_rng(0).normal(0, (10 ** (-snr_db / 10) / 2) ** 0.5, sent.shape)
    return slots.score(np.ones_like(slots.truth))
