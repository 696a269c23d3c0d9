"""Moving a batch norm's settings and weights from one framework to another.

>>> from bn_lab.tools import porting
>>> settings = porting.port_settings("keras", "torch")
>>> settings  # for torch.nn.BatchNorm2d(channels, **settings)
{'eps': 0.001, 'momentum': 0.01}
>>> settings["axis"]
1
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bn_lab.core.contract import check_vectors
from bn_lab.core.conventions import CONVENTIONS, KEYWORDS, SETTINGS, Convention

__all__ = ["CONVENTIONS", "Convention", "port_settings", "port_weights"]


class Settings(dict[str, Any]):
    """A layer's keyword arguments. ``["eps"]``, ``["momentum"]`` and ``["axis"]`` always work."""

    common: dict[str, float]

    def __missing__(self, name: str) -> float:
        return self.common[name]

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name, self.common.get(name, default))


def port_settings(
    source: str, target: str, *, eps: float | None = None, momentum: float | None = None
) -> Settings:
    """The keyword arguments that make ``target``'s layer behave like a ``source`` layer.

    What is not given is the source's default, which is rarely the target's. Whatever the target
    calls them, the result can be indexed by ``"eps"``, ``"momentum"`` and ``"axis"``.
    """
    theirs, ours = _convention(source), _convention(target)
    eps, momentum = (
        theirs.eps if eps is None else eps,
        theirs.momentum if momentum is None else momentum,
    )
    if eps is None or momentum is None:
        raise ValueError(f"{theirs.title} has no defaults: give both eps and momentum")
    if not 0 <= momentum <= 1:
        raise ValueError(f"momentum must be from 0 to 1; got {momentum}")
    if theirs.momentum_weighs != ours.momentum_weighs:
        momentum = round(1 - momentum, 15)
    values = eps, momentum, ours.axis
    settings = Settings(zip(KEYWORDS[target], values, strict=False))
    settings.common = dict(zip(SETTINGS, values, strict=True))
    if ours.fix_gamma:
        settings["fix_gamma"] = False  # or it would ignore the ported γ
    return settings


def port_weights(
    weights: Mapping[str, Any],
    source: str,
    target: str,
    *,
    count: int | None = None,
    fix_gamma: bool | None = None,
) -> dict[str, NDArray]:
    """Rename one layer's arrays. A missing γ becomes ones, and a missing β zeros.

    The values are copied as they are, which keeps eval outputs the same. Give ``count``, the values
    per channel in a training batch, to add or remove Bessel's correction as well: then the running
    variance is the one that the target would have reached. Caffe's third blob is ``"factor"``.

    ``fix_gamma`` is the source layer's setting in MXNet, or ``not scale`` in Gluon: if true, γ is 1
    whatever is stored. The arrays do not tell, so MXNet's operator needs it unless γ is all ones.
    """
    theirs, ours = _convention(source), _convention(target)
    if unknown := set(weights) - {*theirs.names, "num_batches_tracked", "factor"}:
        raise ValueError(f"{theirs.title} names its arrays {theirs.names}; got {sorted(unknown)}")
    needed = [*theirs.names[2:], *["factor"] * (source == "caffe")]
    if missing := [name for name in needed if name not in weights]:
        raise ValueError(f"weights from {theirs.title} must include {' and '.join(missing)}")
    arrays = {name: np.asarray(weights[name]).copy() for name in theirs.names if name in weights}
    mean, var = (arrays[name] for name in theirs.names[2:])
    check_vectors(mean.size, **arrays)
    gamma = arrays.get(theirs.names[0], np.ones_like(mean))
    beta = arrays.get(theirs.names[1], np.zeros_like(mean))

    if fix_gamma is not None and (theirs.fix_gamma is None or fix_gamma not in (True, False)):
        raise ValueError(
            f"fix_gamma is True or False, for weights from MXNet or Gluon; "
            f"got {fix_gamma!r} for {theirs.title}"
        )
    if fix_gamma is None and theirs.fix_gamma and (gamma != 1).any():
        raise ValueError(
            "MXNet ignores the stored gamma unless the layer has fix_gamma=False. Give the layer's "
            "fix_gamma: it is in the model's symbol.json, and True if it is not listed there"
        )
    if fix_gamma:
        gamma = np.ones_like(gamma)
    if source == "caffe":
        factor = np.asarray(weights["factor"]).item() or np.inf  # 0 means "no data yet"
        mean, var = mean / factor, var / factor
    if count is not None and count < 2:
        raise ValueError(f"count must be 2 or more; got {count}")
    if count is not None:
        var = var * (count / (count - 1)) ** (ours.bessel - theirs.bessel)
    ported = dict(zip(ours.names, map(np.ravel, (gamma, beta, mean, var)), strict=True))
    return ported | ({"factor": np.ones(1, mean.dtype)} if target == "caffe" else {})


def _convention(name: str) -> Convention:
    if name not in CONVENTIONS:
        raise ValueError(f"framework must be one of {', '.join(CONVENTIONS)}; got {name!r}")
    return CONVENTIONS[name]
