import numpy as np
import pytest

import chanest_xr as cx
from chanest_xr.dataset.observations import grid_of
from chanest_xr.errors import NotApplicable
from tests.support import as_complex, error_db, recipe, small

torch = pytest.importorskip("torch")
from chanest_xr import learn  # noqa: E402
from chanest_xr.learn.models import MODELS, links  # noqa: E402
from chanest_xr.learn.models.delay_domain import TERMS, DelayDomain  # noqa: E402
from tests.learn.networks import history  # noqa: E402

ESTIMATORS = [name for name in MODELS if name != "deep_rx"]
PATTERNS = [
    {},
    {"dmrs": {"type": 1, "additional_positions": 0}},
    {"dmrs": {"length": 2, "ports": [1, 4, 7]}},
    {"pilots": {"symbols": [0, 7, 8], "subcarrier_step": 7}},
    {"pilots": {"symbols": [5], "subcarrier_step": 46}},
]


def network_and_arguments(name, **overrides):
    ds = cx.simulate(small(samples=2, **overrides))
    torch.manual_seed(0)
    model = MODELS[name](grid_of(ds)).eval()
    return model, list(next(iter(learn.loader(ds, fields=model.reads, shuffle=False))))


@pytest.mark.parametrize(("name", "count"), [("paper_cnn", 76_226), ("reesnet", 52_466), ("helena", 116_290)])
def test_published_sizes(name, count):
    assert sum(p.numel() for p in MODELS[name](grid_of(cx.simulate("chanest_tiny"))).parameters()) == count


def with_fixed_weights(model):
    """No weight is left at zero, and none depends on torch's generator."""
    random = np.random.RandomState(0)
    for _, weight in sorted(model.named_parameters()):
        spread = weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.3
        weight.data = torch.tensor(random.normal(0, spread, weight.shape), dtype=torch.float32)
    return model


@pytest.mark.parametrize("name", MODELS)
def test_every_weight_reaches_the_output(name):
    model, arguments = network_and_arguments(name, antennas={"rx": 2}, payload="qpsk")
    with_fixed_weights(model)(*arguments).square().mean().backward()
    idle = [key for key, weight in model.named_parameters() if weight.grad is None or not weight.grad.any()]
    assert idle == []


@pytest.mark.parametrize(("name", "expected"), [
    ("paper_cnn", [28.9931, 37.2392, -33.8523]),
    ("reesnet", [4.32802, 41.5355, -106.304]),
    ("helena", [83.3578, -66.3242, -4.96669]),
    ("adafortitran", [60.4524, 4.76396, -16.597]),
    ("delay_net", [-39.9641, -65.486, 9.68521]),
])  # fmt: skip
def test_weights_of_0_2_0_still_compute_the_same(name, expected):
    model, arguments = network_and_arguments(name, antennas={"tx": 2, "rx": 2})
    with torch.no_grad():
        output = with_fixed_weights(model)(*arguments).numpy().ravel()
    projections = np.random.RandomState(1).normal(size=(3, len(output))) @ output
    np.testing.assert_allclose(projections, expected, atol=1e-3 * np.linalg.norm(expected))


def test_adafortitran_s_layers_are_torch_s_transformer_layers():
    ours = with_fixed_weights(network_and_arguments("adafortitran")[0]).encoder[0]
    theirs = torch.nn.TransformerEncoderLayer(128, 4, 256, activation="gelu", batch_first=True).eval()
    theirs.self_attn.in_proj_weight, theirs.self_attn.in_proj_bias = ours.query_key_value.parameters()
    theirs.self_attn.out_proj, theirs.linear1, theirs.linear2 = ours.from_heads, ours.mix[0], ours.mix[-1]
    theirs.norm1, theirs.norm2 = ours.after_attention, ours.after_mixing
    tokens = torch.randn(2, 9, 128)
    torch.testing.assert_close(ours(tokens), theirs(tokens), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_flops_grow_with_the_links(name):
    one, two = (
        learn.as_estimator(MODELS[name](grid_of(ds)), trained_on=ds).flops
        for ds in (cx.simulate(small(samples=2, antennas={"rx": rx})) for rx in (1, 2))
    )
    assert 1.5 * one < two < 2.2 * one


def test_the_shipped_weights():
    made = recipe(samples=300, seed=21, split={"train": 0, "validation": 0, "test": 1})
    gain = cx.benchmark(made, ["delay_net", "delay_net_no_tables"]).table.gain_db
    assert gain["delay_net"] > 6.2 and 5.2 < gain["delay_net_no_tables"] < gain["delay_net"]
    assert cx.benchmark(recipe("chanest_fr3_4x4", samples=40, seed=21), "delay_net").table.gain_db.item() > 4
    assert "chanest train" in cx.benchmark(small(samples=20), ["ls", "delay_net"]).errors["delay_net"]


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_every_model_serves_every_pattern_and_treats_its_links_alike(name, pattern):
    model, (given, *told) = network_and_arguments(name, antennas={"tx": 3, "rx": 2}, **pattern)
    swap = np.arange(12).reshape(3, 2, 2)[:, ::-1].ravel()
    with torch.no_grad():
        output = model(given, *told)
        assert output.shape == (2, 12, 14, 48)
        torch.testing.assert_close(
            model(given[:, swap], *told), output[:, swap], atol=1e-4 * output.abs().max(), rtol=0
        )


@pytest.mark.parametrize("name", ["paper_cnn", "reesnet", "helena", "adafortitran"])
def test_a_sample_too_large_for_one_pass_gives_the_same_gradient_in_less_memory(name, monkeypatch):
    model, arguments = network_and_arguments(name, antennas={"rx": 2})

    def gradient_and_kept_values():
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x):
            loss = model(*arguments).square().mean()
        return torch.autograd.grad(loss, model.parameters()), sum(kept)

    whole, whole_memory = gradient_and_kept_values()
    monkeypatch.setattr(links, "most_elements", lambda _: 1)
    in_parts, memory = gradient_and_kept_values()
    torch.testing.assert_close(in_parts, whole, atol=1e-5, rtol=1e-3)
    assert memory < whole_memory / 5


def test_adafortitran_joins_its_windows_in_place():
    model, (h_pilot, *told) = network_and_arguments("adafortitran", carrier__resource_blocks=13)
    by_symbol = h_pilot.unflatten(-1, (2, -1))
    with torch.no_grad():
        first, last = (model(part.flatten(2), *told) for part in (by_symbol[..., :40], by_symbol[..., -40:]))
        torch.testing.assert_close(model(h_pilot, *told), torch.cat([first, last[..., -36:]], dim=-1))


def test_delay_net_lets_a_common_phase_and_scale_through():
    model, (h_pilot,) = network_and_arguments("delay_net", antennas={"tx": 2})
    factor = 1e-3 * np.exp(1j)
    turned = torch.view_as_real(factor * torch.complex(h_pilot[:, 0::2], h_pilot[:, 1::2])).movedim(-1, 2).flatten(1, 2)
    with torch.no_grad():
        plain, output = (as_complex(model(given).transpose(0, 1).numpy()) for given in (h_pilot, turned))
    assert error_db(output, factor * plain) < -80


@pytest.mark.parametrize("overrides", [{}, {"antennas": {"tx": 3}}, {"interference": False}, PATTERNS[3]])
def test_the_delay_domain_predicts_the_simulator_s_pilots(overrides):
    # One path is early, one on time and one late. Each is a whole number of samples, and lies on a bin.
    period_ns = 1e9 / 60e3
    profile = {"name": "three", "delays_ns": [0, period_ns / 8, period_ns / 4], "powers_db": [-20, 0, -10]}
    scenario = {"profiles": [profile], "snr_db": 200, "doppler_hz": 3000}
    ds = cx.simulate(small(samples=4, scenario=scenario, **{"carrier__resource_blocks": 35} | overrides)).load()
    grid = grid_of(ds)
    domain = DelayDomain(grid)
    units = torch.zeros(3, TERMS, 1, 1, 2, TERMS, domain.bins)
    on_paths = [round(domain.origin + domain.bins * delay) for delay in (-1 / 8, 0, 1 / 8)]
    for path, column in enumerate(on_paths):
        units[path, :, 0, 0, 0, :, column] = torch.eye(TERMS)
    responses = as_complex(domain.to_grid(units.flatten(0, 1)).transpose(0, 1).numpy()).reshape(3 * TERMS, -1)
    labels = as_complex(ds.h_true.values.transpose(2, 3, 1, 0)).swapaxes(0, 1).reshape(4 * grid.tx, -1)
    fitted = torch.tensor(np.linalg.lstsq(responses.T, labels.T)[0].T).view(4, grid.tx, 1, 3, TERMS)
    gains = torch.zeros(4, grid.tx, 1, 2, TERMS, domain.bins)
    gains[..., on_paths] = torch.view_as_real(fitted).permute(0, 1, 2, 5, 4, 3)

    h_pilot = torch.tensor(as_complex(ds.h_pilot.values.transpose(1, 2, 0)).swapaxes(0, 1))
    received = domain.received(torch.view_as_real(h_pilot.reshape(4, grid.tx, 1, len(grid.pilots.symbols), -1)))
    # Leaving out the interference gives about −22 dB. What remains is the gains' curvature within a window.
    assert error_db(domain.predicted(gains).numpy(), received.numpy()) < -30


@pytest.mark.slow
@pytest.mark.parametrize(("name", "crop"), [("paper_cnn", 24), ("reesnet", None), ("helena", 24), ("delay_net", None)])
def test_the_loss_falls(tmp_path, name, crop):
    ds = cx.simulate(small(samples=160, scenario={"snr_db": 15, "delay_spread_ns": 50, "doppler_hz": 100}))
    learn.train(ds, name, tmp_path, epochs=3, crop=crop, batch_size=8)
    assert history(tmp_path)[-1] < 0.8 * history(tmp_path)[0]


def test_delay_net_is_finite_and_accurate_in_float16():
    ds = cx.simulate(recipe(samples=4, scenario={"snr_db": 60, "doppler_hz": 10, "delay_spread_ns": 30}))
    h_pilot, h_true = next(iter(learn.loader(ds, fields=("h_pilot", "h_true"))))
    with torch.no_grad(), torch.autocast("cpu", torch.float16):
        assert error_db(learn.shipped_estimator(device="cpu").model(h_pilot).numpy(), h_true.numpy()) < -25


@pytest.mark.parametrize("name", MODELS)
def test_buffers_are_contiguous_as_nccl_needs(name):
    model, _ = network_and_arguments(name, antennas={"tx": 2, "rx": 2}, payload="qpsk")
    assert all(buffer.is_contiguous() for buffer in model.buffers())


@pytest.mark.parametrize(("overrides", "reason"), [
    ({"carrier__subcarrier_spacing_khz": 15, "scenario__doppler_hz": 1300}, "Doppler up to 1,250 Hz"),
    ({"impairments__frequency_offset_hz": -2500}, "frequency offset up to 2,000 Hz"),
    ({"antennas__tx": 2, "precoding": {"layers": 1, "bundle": 4}}, "bundles"),
    ({"pilots": {"elements": [[2, 0], [11, 2]], "period": 4}}, "DM-RS or a comb"),
    ({"pilots": {"superimposed": 0.1}, "payload": "qpsk"}, "DM-RS or a comb"),
    ({"waveform": "otfs", "payload": "qpsk"}, "DM-RS or a comb"),
])  # fmt: skip
def test_the_shipped_weights_say_what_they_cannot_serve(overrides, reason):
    with pytest.raises(NotApplicable, match=reason):
        cx.estimate(cx.simulate(recipe(samples=2, **overrides)), "delay_net").load()


def test_the_shipped_weights_serve_boosted_pilots():
    def estimate(**overrides):
        return cx.estimate(cx.simulate(recipe(samples=3, **overrides)), "delay_net").values

    boosted = estimate(dmrs__groups_without_data=3, scenario__snr_db=10)
    assert error_db(boosted, estimate(scenario__snr_db=10 + 10 * np.log10(3))) < -60
