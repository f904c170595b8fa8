"""The link, one time sample after another, in double precision.

It shares no code with the product. It is given the recipe's settings and the random draws: the rays of each path, the
impairments, the noise, the data and the random precoders. It makes its own numerology, pilots, waveform, eigenvectors,
timing, label and receivers.
"""

from functools import cache
from types import SimpleNamespace

import numpy as np
from scipy.interpolate import make_interp_spline


@cache
def gold(c_init, length):
    x1, x2 = [1] + [0] * 30, [(c_init >> i) & 1 for i in range(31)]
    for n in range(1600 + length):
        x1.append((x1[n + 3] + x1[n]) % 2)
        x2.append((x2[n + 3] + x2[n + 2] + x2[n + 1] + x2[n]) % 2)
    return [(x1[n + 1600] + x2[n + 1600]) % 2 for n in range(length)]


def dmrs_symbols(dmrs, end):
    """TS 38.211, Tables 7.4.1.1.2-3 and -4, for an allocation that ends before the symbol `end`."""
    extra = dmrs.additional_positions
    if extra == 0 or end < (10 if dmrs.length == 2 else 8):
        later = []
    elif dmrs.length == 2:
        later = [8 if end <= 12 else 10]
    elif end <= 9:
        later = [7]
    elif end <= 12:
        later = [9] if extra == 1 else [5, 8, 11] if extra == 3 and end == 12 else [6, 9]
    else:
        later = {1: [11], 2: [7, 11], 3: [5, 8, 11]}[extra]
    return [start + i for start in [dmrs.first_symbol, *later] for i in range(dmrs.length)]


class Carrier:
    def __init__(self, recipe):
        carrier, frame = recipe.carrier, recipe.frame
        self.K, self.N = 12 * carrier.resource_blocks, 128
        while self.K > 0.85 * self.N:
            self.N *= 2
        self.extended = carrier.cyclic_prefix == "extended"
        self.L = 12 if self.extended else 14
        self.mu = [15, 30, 60, 120].index(carrier.subcarrier_spacing_khz)
        self.k = np.arange(self.K) - self.K // 2
        self.slots = [frame.step * n for n in range(frame.slots)]
        self.ahead = [self.slots[-1] + n for n in frame.ahead or ()]
        first = recipe.allocation.first_symbol
        self.allocated = range(first, first + (recipe.allocation.symbols or self.L - first))
        bundle = recipe.precoding.bundle if recipe.precoding else "wideband"
        self.bundle_of = np.arange(self.K) // (self.K if bundle == "wideband" else 12 * bundle)
        self.start = cache(self.start)

    def prefix(self, symbol):
        """In the standard's units, the useful part lasts 2048 and the long prefix has 16·2^mu more."""
        if self.extended:
            return 512 * self.N // 2048
        return (144 + (16 * 2**self.mu if symbol % (7 * 2**self.mu) == 0 else 0)) * self.N // 2048

    def start(self, symbol):
        before, after = range(symbol), range(symbol, 0)
        return sum(self.prefix(s) + self.N for s in before) - sum(self.prefix(s) + self.N for s in after)

    def symbols(self, slots):
        return [slot * self.L + s for slot in slots for s in range(self.L)]

    def middles(self, slots):
        return np.array([self.start(s) + self.prefix(s) + self.N / 2 for s in self.symbols(slots)])

    def from_delay_doppler(self, grid):
        doppler, delay = np.arange(grid.shape[-2]), np.arange(self.K)
        in_time = np.exp(2j * np.pi * np.outer(doppler, doppler) / len(doppler))
        in_frequency = np.exp(-2j * np.pi * np.outer(delay, delay) / self.K)
        return in_time @ grid @ in_frequency / np.sqrt(len(doppler) * self.K)


class Cell:
    """A transmitter and its channel. `data(symbol)` gives the payload, and `drawn_precoders(slot)` the product's."""

    def __init__(self, recipe, carrier, ports, cell_id, paths, frequency_offset_hz, data=None, drawn_precoders=None):
        self.recipe, self.c, self.ports, self.cell_id = recipe, carrier, ports, cell_id
        self.layers, self.rx, self.data, self.drawn_precoders = len(ports), recipe.antennas.rx, data, drawn_precoders
        self.own, self.is_otfs = recipe.pilots, recipe.waveform == "otfs"
        self.guard = int(np.ceil(recipe.otfs.guard_ns * carrier.K * 15 * 2**carrier.mu / 1e6))
        self.rays = self.listed(*paths, frequency_offset_hz)
        self.clock = None
        for name in ("sent", "otfs_frame", "precoders", "pilots"):
            setattr(self, name, cache(getattr(self, name)))

    def listed(self, delays, amplitudes, shifts, frequency_offset_hz):
        """Return the paths that are not empty. If delays differ by link, each link's are paths that the others lack."""
        if delays.ndim == 2:
            links = delays.shape[1]
            amplitudes = (amplitudes[:, :, None] * np.eye(links)[..., None]).reshape(delays.size, links, -1)
            delays, shifts = delays.ravel(), shifts.reshape(delays.size, -1)
        used = np.abs(amplitudes).sum(axis=(1, 2)) > 0
        shifts = np.broadcast_to(shifts, (len(delays), shifts.shape[1]))
        shifts = shifts + frequency_offset_hz / (self.c.N * 15e3 * 2**self.c.mu)
        return SimpleNamespace(delays=delays[used], amplitudes=amplitudes[used], shifts=shifts[used])

    def gains(self, times):
        """Return (path, antenna, rx, time)."""
        tones = np.exp(2j * np.pi * self.rays.shifts[..., None] * np.asarray(times))
        return (self.rays.amplitudes @ tones).reshape(len(self.rays.delays), -1, self.rx, len(times))

    def port_subcarriers(self, port):
        K = self.c.K
        if self.recipe.dmrs.type == 1:
            return [4 * n + 2 * i + [0, 0, 1, 1, 0, 0, 1, 1][port] for n in range(K // 4) for i in (0, 1)]
        return [6 * n + i + [0, 0, 2, 2, 4, 4, 0, 0, 2, 2, 4, 4][port] for n in range(K // 6) for i in (0, 1)]

    def pilots(self, layer):
        """Return a layer's subcarriers, by symbol of the slot."""
        own, K = self.own, self.c.K
        if self.is_otfs or (own and own.superimposed):
            return {symbol: list(range(K)) for symbol in self.c.allocated}
        if own is None:
            symbols = dmrs_symbols(self.recipe.dmrs, self.c.allocated.stop)
            return dict.fromkeys(symbols, self.port_subcarriers(self.ports[layer]))
        elements, period = (
            (own.elements, own.period) if own.elements else ([(s, 0) for s in own.symbols], own.subcarrier_step)
        )
        return {
            symbol: [k + layer for k in range(K - self.layers + 1) if (symbol, k % period) in elements]
            for symbol in sorted({symbol for symbol, _ in elements})
        }

    def pilot_factor(self, layer, within, m):
        """Return what multiplies the sequence at a layer's m-th pilot of a symbol."""
        own, dmrs, port = self.own, self.recipe.dmrs, self.ports[layer]
        if own and own.superimposed:
            covers = [[[1, 1], [1, 1]], [[1, -1], [1, -1]], [[1, 1], [-1, -1]], [[1, -1], [-1, 1]]]
            return own.superimposed**0.5 * covers[layer][(within - self.c.allocated.start) % 2][m % 2]
        if own:
            return 10 ** (own.boost_db / 20)
        second = dmrs.length == 2 and list(self.pilots(layer)).index(within) % 2 == 1
        in_time = -1 if second and port >= (4 if dmrs.type == 1 else 6) else 1
        return in_time * (-1 if port % 2 and m % 2 else 1) * (dmrs.groups_without_data or 1) ** 0.5

    def known(self, symbol):
        """Return (layer, subcarrier)."""
        c = self.c
        slot, within = divmod(symbol, c.L)
        if self.is_otfs:
            return self.otfs_frame(symbol // (c.L * len(c.slots)))[0][:, symbol % (c.L * len(c.slots))]
        values = np.zeros((self.layers, c.K), complex)
        if within in self.pilots(0):
            c_init = 2**17 * (c.L * (slot % (10 * 2**c.mu)) + within + 1) * (2 * self.cell_id + 1) + 2 * self.cell_id
            bits = gold(c_init % 2**31, 2 * c.K)
            for layer in range(self.layers):
                for m, k in enumerate(self.pilots(layer)[within]):
                    qpsk = complex(1 - 2 * bits[2 * m], 1 - 2 * bits[2 * m + 1]) / 2**0.5
                    values[layer, k] = qpsk * self.pilot_factor(layer, within, m)
        return values

    def otfs_frame(self, number):
        """Return the pilot's and the data's part of a whole frame, each (layer, symbol, subcarrier)."""
        c, share, length = self.c, self.recipe.otfs.pilot_share, self.c.L * len(self.c.slots)
        pilot, data = np.zeros((2, self.layers, length, c.K), complex)
        if self.data:
            data += np.stack([self.data(number * length + symbol) for symbol in range(length)], axis=1)
        for layer in range(self.layers):
            delay = layer * (2 * self.guard + 1)
            pilot[layer, self.cell_id % c.L * len(c.slots), delay] = (share * length * c.K) ** 0.5
            data[..., np.arange(delay - self.guard, delay + self.guard + 1)] = 0
        data *= ((1 - share) * c.K / (c.K - self.layers * (2 * self.guard + 1))) ** 0.5
        return c.from_delay_doppler(pilot), c.from_delay_doppler(data)

    def sent(self, symbol):
        """Return (layer, subcarrier)."""
        c = self.c
        slot, within = divmod(symbol, c.L)
        if within not in c.allocated or (self.data is None and slot not in c.slots):
            return np.zeros((self.layers, c.K), complex)
        if self.is_otfs:
            return sum(self.otfs_frame(symbol // (c.L * len(c.slots))))[:, symbol % (c.L * len(c.slots))]
        known = self.known(symbol)
        if self.data is None:
            return known
        if self.own and self.own.superimposed:
            return known + (1 - self.own.superimposed) ** 0.5 * self.data(symbol)
        free = ~known.any(axis=0)
        for group in range(self.recipe.dmrs.groups_without_data or 0) if known.any() else ():
            free[self.port_subcarriers(2 * group)] = False
        return known + free * self.data(symbol)

    def precoders(self, slot):
        """Return (subcarrier, antenna, layer)."""
        if self.drawn_precoders is None:
            return np.broadcast_to(np.eye(self.layers), (self.c.K, self.layers, self.layers))
        slot = 0 if self.c.ahead else slot
        matrices = self.drawn_precoders(slot).astype(complex)
        if self.recipe.precoding.kind == "eigen":
            h = self.antenna_response([self.c.start(slot * self.c.L)])[:, :, 0]
            for bundle, drawn in enumerate(matrices):
                rows = h[:, :, self.c.bundle_of == bundle].reshape(len(h), -1).T
                vectors = np.linalg.svd(rows)[2][: self.layers].conj().T
                drawn[:] = vectors * np.exp(1j * np.angle(np.sum(vectors.conj() * drawn, axis=0)))
        return matrices[self.c.bundle_of]

    def from_antennas(self, symbol):
        return np.einsum("kat,tk->ak", self.precoders(symbol // self.c.L), self.sent(symbol))

    def demodulate(self, symbol):
        """Return (rx, subcarrier), without noise."""
        c = self.c
        if not self.recipe.interference:
            response = self.antenna_response([c.start(symbol) + c.prefix(symbol) + c.N / 2])[:, :, 0]
            return np.einsum("ark,ak->rk", response, self.from_antennas(symbol))
        into_prefix = int(self.recipe.receiver.cp_fraction * c.prefix(symbol))
        times = self.clock + c.start(symbol) + into_prefix + np.arange(c.N)
        gains, samples = self.gains(times), np.zeros((self.rx, c.N), complex)
        tones = np.exp(2j * np.pi * np.outer(c.k, np.arange(c.N)) / c.N)
        from_antennas = cache(self.from_antennas)
        for path, delay in enumerate(self.rays.delays):
            left = times - delay
            near = symbol + int((left[0] - c.start(symbol)) // (c.N + c.prefix(1)))
            for source in range(near - 1, near + 3):
                within = (left >= c.start(source)) & (left < c.start(source + 1))
                if within.any():
                    first = left[0] - c.start(source) - c.prefix(source)
                    waveform = (from_antennas(source) * np.exp(2j * np.pi * c.k * first / c.N)) @ tones
                    samples += np.sum(gains[path] * (waveform * within)[:, None], axis=0)
        spectrum = np.fft.fft(samples)[:, c.k] / c.N
        return spectrum * np.exp(2j * np.pi * c.k * (c.prefix(symbol) - into_prefix) / c.N)

    def antenna_response(self, times, earliest=-np.inf):
        """Return (antenna, rx, time, subcarrier), of the paths that arrive no sooner than `earliest`."""
        ramps = np.exp(-2j * np.pi * np.outer(self.rays.delays - self.clock, self.c.k) / self.c.N)
        kept = self.rays.delays >= earliest
        return np.tensordot(self.gains(self.clock + np.array(times))[kept], ramps[kept], (0, 0))

    def label(self, slot, earliest):
        """Return (layer, rx, symbol, subcarrier)."""
        return np.einsum(
            "arlk,kat->trlk", self.antenna_response(self.c.middles([slot]), earliest), self.precoders(slot)
        )

    def offset(self, longest_delay):
        c, delays, rule = self.c, self.rays.delays, self.recipe.receiver.timing
        candidates = np.round(delays)
        if rule == "first_path":
            return int(candidates.min())
        if rule == "strongest_path":
            gains = self.gains(c.middles(c.slots))
        else:
            times = np.arange(c.start(c.L * (c.slots[-1] + 1)) + c.N + int(np.ceil(longest_delay)))
            gains = sum(self.gains(part).sum(-1, keepdims=True) for part in np.array_split(times, 20))
        power = [np.sum(np.abs(np.tensordot(np.sinc(d - delays), gains, 1)) ** 2) for d in candidates]
        return int(candidates[np.argmax(power)])

    def receiver(self, raw, layer):
        """Return (symbol, subcarrier) from one link's raw pilots in one slot, by symbol."""
        own, symbols = self.own, list(raw)
        length, pair = (self.recipe.dmrs.length, 2) if own is None else (2, 2) if own.superimposed else (1, 1)
        rows = np.zeros((len(symbols), self.c.K), complex)
        for place, symbol in enumerate(symbols):
            first = min(place - place % length, len(symbols) - length)
            averages = np.mean([raw[s].reshape(-1, pair) for s in symbols[first : first + length]], axis=(0, 2))
            cells = np.reshape(self.pilots(layer)[symbol], (-1, pair))
            for bundle in np.unique(self.c.bundle_of):
                band, inside = np.flatnonzero(self.c.bundle_of == bundle), self.c.bundle_of[cells[:, 0]] == bundle
                values = averages[inside].repeat(pair)
                if self.recipe.receiver.input == "denoised_ls":
                    values = self.denoise(averages[inside], cells[inside] - band[0], len(band), self.step(cells))
                rows[place, band] = np.interp(band, cells[inside].ravel(), values)
        return np.array([np.interp(np.arange(self.c.L), symbols, column) for column in rows.T]).T

    def step(self, cells):
        if self.own is None:
            return 4 if self.recipe.dmrs.type == 1 else 6
        if self.own.elements:
            return np.diff([-1, *cells[:, 0], self.c.K]).max()
        return self.own.subcarrier_step or 2

    def denoise(self, averages, cells, band, step):
        width, copies, centres = band + 48, max(4, int(np.ceil(24 / step))), list(24 + cells.mean(axis=1))
        for _ in range(copies):
            centres = [centres[0] - step, *centres, centres[-1] + step]
        spline = make_interp_spline(centres, np.pad(averages, copies, mode="edge"), k=3)
        response = np.fft.ifft(spline(np.arange(width)))
        c = int(self.c.prefix(1) / self.c.N * width)
        for index in range(width):
            delay = min(index, width - index)
            if delay > c / 2:
                response[index] *= 0 if delay >= 3 * c / 2 else (1 + np.cos(np.pi * (delay - c / 2) / c)) / 2
        return np.fft.fft(response)[24 + cells.ravel()]

    def otfs_receiver(self, raw, noise):
        """Return (symbol, subcarrier) from one link's raw pilots, (symbol, subcarrier)."""
        bins = self.c.from_delay_doppler(raw.conj()).conj()
        delays = np.arange(self.guard + 1) - self.guard // 4
        kept = np.zeros_like(bins)
        kept[:, delays] = bins[:, delays] * (abs(bins[:, delays]) ** 2 > 9 * noise / self.recipe.otfs.pilot_share)
        return self.c.from_delay_doppler(kept)


def run(ours, others, noise, snr_db, longest_delay, timing_error=0.0):
    """Simulate one sample. `noise` is (rx, received symbol, subcarrier)."""
    c, recipe = ours.c, ours.recipe
    offset = ours.offset(longest_delay)
    for cell in (ours, *others):
        cell.clock = offset + timing_error

    symbols, received = c.symbols(c.slots), noise.astype(complex)
    for row, symbol in enumerate(symbols):
        if ours.data or symbol % c.L in ours.pilots(0):
            received[:, row] += sum(cell.demodulate(symbol) for cell in (ours, *others))

    h_pilot, h_input = [], []
    for layer, rx in np.ndindex(ours.layers, ours.rx):
        raw = [
            {
                s: received[rx, n * c.L + s, ks] / ours.known(slot * c.L + s)[layer, ks]
                for s, ks in ours.pilots(layer).items()
            }
            for n, slot in enumerate(c.slots)
        ]
        h_pilot.append(np.concatenate([values for of_slot in raw for values in of_slot.values()]))
        if ours.is_otfs:
            estimate = ours.otfs_receiver(h_pilot[-1].reshape(-1, c.K), 10 ** (-snr_db / 10))
        else:
            estimate = np.concatenate([ours.receiver(of_slot, layer) for of_slot in raw])
        h_input.append(np.pad(estimate, [(0, c.L * len(c.ahead)), (0, 0)], mode="edge"))

    earliest = -np.inf if recipe.label == "all_paths" else offset - 72 * c.N / 2048
    nothing_ahead = [(0, 0), (0, c.L * len(c.ahead)), (0, 0)]
    counted = c.ahead or c.slots
    return SimpleNamespace(
        h_true=np.concatenate([ours.label(slot, earliest) for slot in c.slots + c.ahead], axis=2),
        h_input=np.array(h_input),
        h_pilot=np.array(h_pilot),
        y_received=np.pad(received, nothing_ahead),
        x_sent=np.pad(np.stack([ours.sent(symbol) for symbol in symbols], axis=1), nothing_ahead),
        timing_offset=offset,
        scored=[slot in counted and s in c.allocated for slot in c.slots + c.ahead for s in range(c.L)],
    )
