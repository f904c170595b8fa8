"""The same per-user statistics of our system-level channels and of Sionna's, for the benchmark and the tests.

Both sides have an upright 2 × 2 array of vertical elements at the base station. The user has two upright pairs of a
vertical and a horizontal element, and moves at 30 m/s.
"""

import numpy as np
import pandas as pd
import torch
from sionna import phy
from sionna.phy.channel import gen_single_sector_topology, tr38901

import chanest_xr as cx
from chanest_xr.channels.system_level.users import by_state, drop_users
from chanest_xr.phy.numerology import SPEED_OF_LIGHT_MPS
from chanest_xr.sim.scenarios import draw_scenarios

SPEED_MPS = 30
MOVE_WAVELENGTHS = 0.3
FREQUENCIES_HZ = 2e6 * np.arange(16)
BATCH = 250
# Sionna has no single-sector layout for the office, so it gets ours.
OFFICE = {
    "isd": 20,
    "min_bs_ut_dist": 0,
    "bs_height": 3,
    "min_ut_height": 1,
    "max_ut_height": 1,
    "indoor_probability": 1,
}


def spread_deg(angles, powers):
    """The circular spread of TR 38.901, annex A, from (user, ray)."""
    resultant = np.abs(np.sum(powers * np.exp(1j * angles), axis=1)) / powers.sum(axis=1)
    return np.degrees(np.sqrt(-2 * np.log(resultant)))


def of_rays(aod, aoa, zod, zoa, powers):
    """Arrays are (user, ray). Azimuths of departure are from the sector's centre."""
    spreads = {"ASD": aod, "ASA": aoa, "ZSD": zod, "ZSA": zoa}
    means = {"mean AOD": np.sin(aod), "mean ZOD": zod, "mean ZOA": zoa}
    return {name: spread_deg(angles, powers) for name, angles in spreads.items()} | {
        name: np.average(values, axis=1, weights=powers) for name, values in means.items()
    }


def correlation(response, axis):
    """Between neighbours along one axis, for each user."""
    moved = np.moveaxis(response, axis, 1)
    first, second = (part.reshape(len(response), -1) for part in (moved[:, :-1], moved[:, 1:]))
    return np.abs(np.vecdot(first, second)) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def of_paths(gains, delays_s):
    """Gains are (user, polarisation, user's element, row, column, time, path)."""
    ramps = np.exp(-2j * np.pi * delays_s[..., None] * FREQUENCIES_HZ)
    response = (gains.reshape(len(gains), -1, gains.shape[-1]) @ ramps).reshape(*gains.shape[:-1], -1)
    vertical = response[:, 0]
    axes = ["user's antennas", "rows", "columns", "time", "frequency"]
    powers = np.mean(np.abs(response) ** 2, axis=(2, 3, 4, 5, 6))
    return {f"correlation across {name}": correlation(vertical, axis) for axis, name in enumerate(axes, 1)} | {
        "cross-polar power": powers[:, 1] / powers[:, 0],
        "fading": np.abs(vertical[:, 0, 0, 0, 0, 0]) ** 2 / powers[:, 0],
    }


def lag_s(carrier_ghz):
    return MOVE_WAVELENGTHS * SPEED_OF_LIGHT_MPS / (carrier_ghz * 1e9) / SPEED_MPS


def of_our_rays(rays):
    powers = np.abs(rays.transfer[..., 0, 0]) ** 2
    ends = [vectors.reshape(len(powers), -1, 3) for vectors in (rays.at_base_station, rays.at_user)]
    azimuths = [np.arctan2(end[..., 1], end[..., 0]) for end in ends]
    zeniths = [np.arccos(end[..., 2].clip(-1, 1)) for end in ends]
    direct = powers[:, rays.line_of_sight].sum(axis=(1, 2))
    k_factor = direct / (powers.sum(axis=(1, 2)) - direct)
    return of_rays(*azimuths, *zeniths, powers.reshape(len(powers), -1)) | {"K": k_factor}


def our_batch(recipe, scenarios):
    (source,) = recipe.sources.values()
    users, rate = drop_users(source.environment, scenarios["seed"]), recipe.numerology.sample_rate_hz
    by_rays = pd.concat(
        pd.DataFrame(of_our_rays(source.rays(state, users.at(rows), users.seeds[rows])), index=rows)
        for rows, state in by_state(source.environment, users)
    )
    paths = source.draw(scenarios)
    times = np.array([0, lag_s(recipe.carrier.frequency_ghz) * rate])
    gains = (
        paths.gains(np.zeros(len(scenarios)), times)
        .reshape(*paths.delays.shape, 2, 2, 2, 2, 2)
        .transpose(0, 4, 5, 2, 3, 6, 1)
    )
    conditions = {"DS": scenarios["delay_spread"], "distance": scenarios["distance"], "indoor": scenarios["indoor"]}
    return by_rays.sort_index().assign(**conditions, **of_paths(gains, paths.delays / rate))


def ours(name, users, carrier_ghz=7):
    """Return a row for each user. K is linear, and zero without a line of sight."""
    settings = {
        "samples": users,
        "carrier.frequency_ghz": carrier_ghz,
        "scenario": {"profiles": name, "speed_mps": SPEED_MPS},
        "antennas": {"tx": 4, "rx": 4, "tx_array": {"rows": 2}, "rx_array": {"polarization": "dual"}},
    }
    recipe = cx.Recipe.load("chanest_fr3", settings)
    batches = np.array_split(draw_scenarios(recipe), -(-users // BATCH))
    return pd.concat([our_batch(recipe, batch) for batch in batches], ignore_index=True)


def sionna_model(name, carrier_ghz, bs_array, ut_array):
    wall = {"o2i_model": "low"} if name in ("UMa", "UMi") else {}
    return getattr(tr38901, name)(
        carrier_frequency=carrier_ghz * 1e9,
        ut_array=ut_array,
        bs_array=bs_array,
        direction="downlink",
        enable_pathloss=False,
        enable_shadow_fading=False,
        **wall,
    )


def upright_topology(name, users):
    scenario, layout = ("umi", OFFICE) if name == "InH" else (name.lower(), {})
    speeds = {"min_ut_velocity": SPEED_MPS, "max_ut_velocity": SPEED_MPS}
    topology = gen_single_sector_topology(users, 1, scenario, **layout, **speeds)
    for orientations in topology[2:4]:
        orientations[..., 1:] = 0
    if name in ("UMa", "UMi"):
        # This layout leaves indoor users on the ground. They get the floors of Sionna's calibration drops.
        random = phy.config.np_rng
        floors = random.integers(0, random.integers(4, 9, users))
        topology[0][:, 0, 2] += 3 * torch.from_numpy(floors) * topology[5][:, 0]
    return topology


def drawn_by_sionna(model, rays):
    """Return K and the delay spread in ns. Sionna shows its rays, but keeps the rest of its draws private."""
    large_scale, scenario = model._lsp, model._scenario
    k_factor = large_scale.k_factor * scenario.los
    spread_s = tr38901.metrics.delay_spread_from_rays(rays, large_scale, scenario)
    return k_factor.numpy().ravel().astype(float), 1e9 * spread_s.numpy().ravel()


def of_sionnas_rays(rays, k_factor, topology):
    users = len(k_factor)
    x, y, z = (topology[0] - topology[1])[:, 0].numpy().astype(float).T
    azimuth, zenith = np.arctan2(y, x), np.arctan2(np.hypot(x, y), z)
    direct = {"aod": azimuth, "aoa": azimuth + np.pi, "zod": zenith, "zoa": np.pi - zenith}
    aod, *others = (np.c_[getattr(rays, name).reshape(users, -1), direct[name]] for name in direct)
    by_cluster = rays.powers.reshape(users, -1).numpy().astype(float)
    powers = np.c_[by_cluster.repeat(20, axis=1) / 20, k_factor]

    statistics = of_rays(aod - topology[3][:, 0, :1].numpy(), *others, powers)
    return statistics | {"K": k_factor / by_cluster.sum(axis=1), "distance": np.hypot(x, y)}


def sionna_batch(name, model, users, carrier_ghz):
    topology = upright_topology(name, users)
    model.set_topology(*topology)
    gains, delays, rays = model(2, 1 / lag_s(carrier_ghz))
    # Sionna numbers the elements down each column.
    gains = gains.numpy().reshape(users, 2, 2, 2, 2, -1, 2).transpose(0, 1, 2, 4, 3, 6, 5)
    k_factor, spread_ns = drawn_by_sionna(model, rays)
    conditions = {"DS": spread_ns, "indoor": topology[5].numpy().ravel()}
    by_rays = of_sionnas_rays(rays, k_factor, topology)
    return pd.DataFrame(by_rays | conditions | of_paths(gains, delays.numpy().reshape(users, -1)))


@torch.inference_mode()
def sionnas(name, users, carrier_ghz=7):
    """Return the same table as `ours`."""
    phy.config.seed = 1
    bs_array = tr38901.PanelArray(2, 2, "single", "V", "omni", carrier_ghz * 1e9)
    ut_array = tr38901.PanelArray(1, 2, "dual", "VH", "omni", carrier_ghz * 1e9)
    model = sionna_model(name, carrier_ghz, bs_array, ut_array)
    model.return_rays = True
    return pd.concat([sionna_batch(name, model, BATCH, carrier_ghz) for _ in range(users // BATCH)], ignore_index=True)
