"""Peak memory as PyTorch's own profiler sees it in a real run."""

import copy
from contextlib import nullcontext

from tests.support.needs import require

torch = require("torch")

_CACHES = ("past_key_values", "cache")


def stored_bytes(*roots):
    """Return the bytes of the distinct storages in some modules, containers and objects."""
    sizes, pending, seen = {}, list(roots), set()
    for item in pending:
        if isinstance(item, torch.Tensor):
            sizes[item.untyped_storage().data_ptr()] = item.untyped_storage().nbytes()
        elif isinstance(item, torch.nn.Module):
            pending += [*item.parameters(), *item.buffers()]
        elif isinstance(item, list | tuple):
            pending += item
        elif id(item) not in seen and not isinstance(item, type):
            seen.add(id(item))
            pending += (item if isinstance(item, dict) else getattr(item, "__dict__", {})).values()
    return sum(sizes.values())


def mean_loss(result):
    """Return a model's own loss, or else the means of its outputs but for a cache."""
    if isinstance(result, torch.Tensor):
        return result.mean() if result.requires_grad else 0
    if isinstance(result, dict):
        if result.get("loss") is not None:
            return result["loss"]
        result = [each for name, each in result.items() if name not in _CACHES]
    return sum(map(mean_loss, result)) if isinstance(result, list | tuple) else 0


def real_peak(model, args=(), kwargs=None, optimizer=None, autocast=None, loss=mean_loss):
    """Return the peak of a second step. It trains the model, if it is given an optimizer class."""
    trains = optimizer is not None
    if model.training != trains:
        model.train(trains)
    stepper = (
        optimizer([each for each in model.parameters() if each.requires_grad]) if trains else 0
    )

    def step():
        given, named = copy.deepcopy((args, kwargs or {}))  # A cache grows in each call.
        with torch.autocast("cpu", autocast) if autocast else nullcontext():
            result = model(*given, **named)
            result = loss(result) if trains else result
        if trains:
            result.backward()
            stepper.step()
            stepper.zero_grad()

    with torch.set_grad_enabled(trains):
        step()
        before = stored_bytes(model, list(stepper.state.values()) if trains else ())
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            step()
    events = [each for each in profile.kineto_results.events() if each.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda each: each.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return before + peak


def decoder(**settings):
    """Return a Llama whose layers, and not its logits, take most of the memory."""
    transformers = require("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 192, "num_hidden_layers": 3}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=500, **sizes, **heads, **settings)
    return transformers.LlamaForCausalLM(config)


def tokens(batch=4, length=64, labels=False):
    ids = torch.arange(batch * length).view(batch, length) % 500
    named = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    return named | ({"labels": ids.clone()} if labels else {})
