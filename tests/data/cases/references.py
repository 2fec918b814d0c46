"""Right outputs for the cases' manifests."""
import torch


def histogram(values, **_):
    return {"counts": torch.bincount(values % 8, minlength=8)}


def halved_and_bumped(state, **_):
    return {"state": state * 0.5 + 1.0}


def absolute(src, **_):
    return {"dst": getattr(src, "base", src).abs()}


def negated(src, **_):
    return {"dst": -src}


def rows_for_device(width, device):
    src = torch.rand(8 if device == "cpu" else 8192, width, device=device) + 1.0
    return {"src": src, "dst": torch.zeros_like(src)}
