"""The two steps of generating that hold the most: the prefill, and the last step of decoding."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch import nn

from exporter.errors import UsageError
from exporter.ir.memory_timeline import Moment, Part, Phase
from exporter.readers.pytorch.calling import ModelCall
from exporter.readers.pytorch.memory.tracker import Tracker
from exporter.readers.pytorch.tracing.structures import find, is_tensor

_CACHES = ("past_key_values", "cache", "cache_params")
_FOR_EACH_TOKEN = ("attention_mask", "token_type_ids", "mm_token_type_ids")


class Generator:
    """Calls a decoder as transformers' `generate` does, but for the steps in between."""

    def __init__(self, call: ModelCall, tracker: Tracker, new: int, context: int | None) -> None:
        self._tracker, self._new = tracker, new
        self._model: Any = call.target.module
        decoder, takes = _decoder(call)
        self._cache = next(each for each in _CACHES if each in takes)
        self._settings: dict[str, Any] = {"use_cache": True} if "use_cache" in takes else {}
        self._settings |= {k: 1 for k in ("logits_to_keep", "num_logits_to_keep") if k in takes}
        config: Any = getattr(decoder, "config", None)
        self._is_seq2seq = bool(getattr(config, "is_encoder_decoder", False))
        self._given = {k: v for k, v in call.arguments.items() if k != "labels"}
        timeline = tracker.timeline
        if self._is_seq2seq:
            self._tokens = "decoder_input_ids"
            like = call.inputs()[0][1]
            start = torch.ones(len(like), 1, dtype=torch.long, device=like.device)
            self._given[self._tokens] = start
            if context:
                self._new = context - 1
        else:
            self._tokens = "input_ids" if "input_ids" in self._given else next(iter(self._given))
            if not (is_tensor(prompt := self._given[self._tokens]) and prompt.dim() == 2):
                raise UsageError("generate needs a prompt of token ids, as batch by length.")
            if context:
                self._given |= self._at_length(context - new)
        call.pass_by_name(self._given)
        self._prompt = self._given[self._tokens].shape[1]
        timeline.context = self._prompt + self._new
        timeline.shortest_context = 2 if self._is_seq2seq else new + 1
        config = config.get_text_config() if hasattr(config, "get_text_config") else config
        most = getattr(config, "max_position_embeddings", None)
        timeline.longest_context = getattr(config, "max_target_positions", most)

    def run(self) -> Any:
        """Return the result of the last call, with the cache in it."""
        tracker, length = self._tracker, self._prompt + self._new - 1
        result = self._model(**self._given | self._settings)
        if self._new == 1:
            return result
        self._name_cache(result)
        tracker.begin(Phase.DECODING)
        kept = {}
        if self._is_seq2seq:
            kept = {k: v for k, v in self._given.items() if k == "attention_mask"}
            kept["encoder_outputs"] = (result.encoder_last_hidden_state,)
        if self._new > 2:
            del result
            with tracker.unseen():  # One step lets a sliding window drop what the prefill made.
                result = self._model(**self._at_length(length - 2) | kept | self._settings)
                result = self._step(self._cache_in(result), length - 1, kept)
        cache = self._cache_in(result)
        del result
        self._name_cache({self._cache: cache})
        result = self._step(cache, length, kept)
        del cache
        tracker.begin(Phase.DECODING)  # That lets go of the call's frames.
        tracker.timeline.moments.append(Moment(Phase.DECODING))  # Only the new cache is left.
        return result

    def _step(self, cache: Any, length: int, kept: dict[str, Any]) -> Any:
        with self._tracker.unseen():
            given = {
                k: v if k == "attention_mask" else v[:, -1:]
                for k, v in self._at_length(length).items()
            }
        return self._model(**given | kept | self._settings | {self._cache: cache})

    def _cache_in(self, result: Any) -> Any:
        fields = result if isinstance(result, dict) else {}
        if (cache := next((fields[x] for x in _CACHES if x in fields), None)) is None:
            raise UsageError(
                f"The model returns no {self._cache}, so it cannot decode with a cache."
            )
        return cache

    def _name_cache(self, result: Any) -> None:
        tracker = self._tracker
        for path, tensor in find(self._cache_in(result), is_tensor):
            now = len(tracker.timeline.moments) - 1
            tracker.add(tensor, Part.TEMPORARIES, Moment(Phase.DECODING), start=now)
            for allocation in tracker.find(tensor):
                allocation.name = "/".join((_CACHES[0], *path))
                if tensor.nbytes == allocation.bytes:
                    allocation.shape = tuple(tensor.shape)

    def _at_length(self, length: int) -> dict[str, Any]:
        """Return the arguments that have an entry for each token, cut or repeated at their end."""
        names = [self._tokens] if self._is_seq2seq else [self._tokens, *_FOR_EACH_TOKEN]
        given = {k: v[:, :length] for k, v in self._given.items() if k in names and is_tensor(v)}
        return {
            name: torch.cat([each, each[:, -1:].expand(-1, length - each.shape[1])], 1)
            for name, each in given.items()
        }


def _decoder(call: ModelCall) -> tuple[nn.Module, set[str]]:
    """Return the outermost module that takes a cache, and the names of its arguments."""
    if call.target.module and call.inputs():
        for module in call.modules():
            takes = set(inspect.signature(module.forward).parameters)
            if not takes.isdisjoint(_CACHES):
                return module, takes
    raise UsageError(
        f"generate is for a decoder that takes token ids and a cache, as those of "
        f"transformers do. For {call.target.name}, measure one step with its cache as an input."
    )
