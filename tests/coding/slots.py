"""A recipe's slots in memory, with their detector."""

from dataclasses import replace

import chanest_xr as cx
from chanest_xr.dataset.observations import Observer, grid_of
from chanest_xr.packing import unpack_links
from chanest_xr.scoring.detection import Detector
from tests.support import recipe


class Slots:
    def __init__(self, source, code_rate=None, **settings):
        self.dataset = dataset = (cx.simulate(source) if isinstance(source, cx.Recipe) else source).compute()
        self.grid = grid_of(dataset)
        self.detector = Detector.of(dataset, self.grid, code_rate, **settings)
        self._observer = Observer(dataset, (), needs_received=True, purpose="a test")
        self.block = {name: dataset[name].to_numpy().T for name in {*Detector.names, *self._observer.names}}
        self.input = unpack_links(dataset["h_input"].to_numpy().T, self.grid.tx, self.grid.rx)
        self.truth = unpack_links(dataset["h_true"].to_numpy().T, self.grid.tx, self.grid.rx)

    def observation(self):
        return replace(self._observer(self.block), decoder=self.detector.batch(self.block).decoder)

    def score(self, channel=None, llr=None):
        return self.detector.batch(self.block).score(channel, llr)


def in_white_noise(snr_db, code_rate=None, harq=None, **settings):
    return Slots(recipe(scenario={"profiles": "AWGN", "snr_db": snr_db}, **settings), code_rate, harq=harq)


def true_scores(slots):
    return slots.score(slots.truth)
