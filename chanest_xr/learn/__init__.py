"""PyTorch loaders, models and training. This is the only part of the package that imports torch."""

from chanest_xr.errors import MissingExtra

try:
    import safetensors  # noqa: F401
    import torch  # noqa: F401
except ImportError:
    raise MissingExtra("Training or running a network", "torch") from None

from chanest_xr.learn.estimators import as_estimator, load_checkpoint, shipped_estimator
from chanest_xr.learn.exporting import export_onnx
from chanest_xr.learn.loading import fresh_loader, loader
from chanest_xr.learn.training import train

__all__ = ["as_estimator", "export_onnx", "fresh_loader", "load_checkpoint", "loader", "shipped_estimator", "train"]
