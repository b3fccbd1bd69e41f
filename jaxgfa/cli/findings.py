"""What a fit found, as data and in words."""

from typing import Any

import numpy as np


def findings(fitted: Any) -> dict[str, Any]:
    """A `Denoiser` as JSON can hold it. Risks are mean squared errors in the data's units."""
    noise, risk, steps = fitted.noise, np.asarray(fitted.risk), int(fitted.steps)
    kernel = np.ones((1,) * fitted.grid.ndim) if noise.kernel is None else np.asarray(noise.kernel)
    lines = [np.moveaxis(kernel, axis, 0) for axis in range(kernel.ndim)]
    return {
        "method": fitted.method,
        "sigma": float(noise.sigma),
        "neighbour_correlation": [round(float((k[1:] * k[:-1]).sum()), 3) + 0.0 for k in lines],
        "risk_before": float(risk[0]),
        "risk_after": float(fitted.gfa_risk if fitted.uses_gfa else risk[steps]),
        "diffusion": {
            "steps": steps,
            "time": float(np.asarray(fitted.times)[steps]),
            "risk": float(risk[steps]),
        },
        "noise": noise.as_dict(),
    }


def in_words(fitted: Any) -> str:
    """One line on the noise and on what removed it."""
    found = findings(fitted)
    if found["sigma"] == 0:
        return "no noise found; left as it is"
    text, stop = f"noise {found['sigma']:.3g}", found["diffusion"]
    slope = np.mean(found["noise"]["gain"]) * abs(np.mean(found["noise"]["level"]))
    if abs(slope) > 0.3 * found["sigma"] ** 2:
        text += f", {'rising' if slope > 0 else 'falling'} with brightness"
    if (correlation := max(found["neighbour_correlation"])) > 0.1:
        text += f", neighbours correlated at {correlation:.2f}"
    where = f"step {stop['steps']} (time {stop['time']:.3g})"
    if found["method"] == "gfa":
        return f"{text}; removed by the learned filter, chosen over diffusion stopped at {where}"
    return f"{text}; diffusion stopped at {where}"
