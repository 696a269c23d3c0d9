"""What each framework means by batch norm. All normalize a batch with its biased variance."""

from typing import NamedTuple


class Convention(NamedTuple):
    title: str
    eps: float | None  # the default; None where the caller must give one
    momentum: float | None  # likewise, in the framework's own sense
    momentum_weighs: str  # "new" for the batch, "old" for the running value
    bessel: bool  # whether the running variance is unbiased
    axis: int  # of the channels
    names: tuple[str, ...]  # of γ, β, the running mean and the running variance
    tested: bool = False  # run beside bn_lab in its tests; the others were read from source
    fix_gamma: bool | None = None  # MXNet's switch to ignore the stored γ: its default


_KERAS = ("gamma", "beta", "moving_mean", "moving_variance")
_MXNET = ("gamma", "beta", "moving_mean", "moving_var")
_GLUON = ("gamma", "beta", "running_mean", "running_var")
_CUDNN = ("scale", "bias", "running_mean", "running_variance")
_TORCH = ("weight", "bias", "running_mean", "running_var")
_ONNX = ("scale", "B", "input_mean", "input_var")
_FUSED = ("scale", "offset", "mean", "variance")
_PADDLE = ("weight", "bias", "_mean", "_variance")

CONVENTIONS = {
    "torch": Convention("PyTorch", 1e-5, 0.1, "new", True, 1, _TORCH, tested=True),
    "keras": Convention("Keras 3", 1e-3, 0.99, "old", False, -1, _KERAS, tested=True),
    "onnx": Convention("ONNX", 1e-5, 0.9, "old", False, 1, _ONNX, tested=True),
    "tensorflow": Convention("TensorFlow's fused op", 1e-4, 1.0, "new", True, -1, _FUSED),
    "flax": Convention("Flax", 1e-5, 0.99, "old", False, -1, ("scale", "bias", "mean", "var")),
    "mxnet": Convention("MXNet on CPU", 1e-3, 0.9, "old", False, 1, _MXNET, fix_gamma=True),
    "mxnet-cudnn": Convention("MXNet on cuDNN", 1e-3, 0.9, "old", True, 1, _MXNET, fix_gamma=True),
    # Gluon is MXNet's library of layers. It calls the same operator with other defaults.
    "gluon": Convention("Gluon on CPU", 1e-5, 0.9, "old", False, 1, _GLUON, fix_gamma=False),
    "gluon-cudnn": Convention("Gluon on cuDNN", 1e-5, 0.9, "old", True, 1, _GLUON, fix_gamma=False),
    "paddle": Convention("Paddle on CPU", 1e-5, 0.9, "old", False, 1, _PADDLE),
    # Caffe keeps γ and β in a Scale layer, and decayed sums that a third blob divides.
    "caffe": Convention(
        "Caffe", 1e-5, 0.999, "old", True, 1, ("scale", "bias", "mean", "variance")
    ),
    "cudnn": Convention("cuDNN", None, None, "new", True, 1, _CUDNN),
    "miopen": Convention("MIOpen", None, None, "new", True, 1, _CUDNN),
    "hipdnn": Convention("hipDNN's reference", None, None, "new", True, 1, _CUDNN),
}

# What each framework's layer calls these settings. Some layers take no axis.
SETTINGS = ("eps", "momentum", "axis")
KEYWORDS = dict.fromkeys(CONVENTIONS, SETTINGS) | {
    "torch": ("eps", "momentum"),
    "tensorflow": ("epsilon", "exponential_avg_factor"),
    "caffe": ("eps", "moving_average_fraction"),
    **dict.fromkeys(["onnx", "paddle"], ("epsilon", "momentum")),
    **dict.fromkeys(["keras", "flax", "gluon", "gluon-cudnn"], ("epsilon", "momentum", "axis")),
}
