"""One rank of a job. It trains each case with and without logging, and reports on each."""

import json
import sys
import warnings
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp
from torch.distributed._composable import fsdp as composable
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

from exporter import ExportWarning
from exporter.callbacks import log_next_call
from tests.support.training import Block, Net, batches, seed, state_after


def compiled(model):
    return torch.compile(model, backend="eager")


def fsdp1(model, **options):
    policy = ModuleWrapPolicy({Block})
    return fsdp.FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id="cpu", **options)


def fsdp2(model, compiles=False, **options):
    mesh = init_device_mesh("cpu", (2,))
    for block in model.blocks:
        if compiles:
            block.compile(backend="eager")
        composable.fully_shard(block, mesh=mesh, **options)
    return composable.fully_shard(model, mesh=mesh, **options)


def talking(model):
    def talk(_, x, y):
        dist.all_reduce(y.detach().clone())

    model.head.register_forward_hook(talk)
    return model


def without_buffers(model):
    model.norm = nn.BatchNorm1d(6, track_running_stats=False)
    return model


def with_compiled_head(model):
    model.head = compiled(model.head)
    return model


DDP = nn.parallel.DistributedDataParallel
HALF = composable.MixedPrecisionPolicy(param_dtype=torch.bfloat16)
SAMPLED = {"every": 2, "gradients": True}
CASES = {
    "ddp": lambda: DDP(Net()),
    "ddp_compiled": lambda: compiled(DDP(Net())),
    "fsdp1": lambda: fsdp1(Net()),
    "fsdp1_original_weights": lambda: fsdp1(Net(), use_orig_params=True),
    "fsdp1_compiled": lambda: fsdp1(with_compiled_head(Net()), use_orig_params=True),
    "fsdp2": lambda: fsdp2(Net()),
    "fsdp2_checkpointed": lambda: fsdp2(Net(reentrant=False)),
    "fsdp2_compiled": lambda: fsdp2(Net(), compiles=True),
    "fsdp2_bfloat16": lambda: fsdp2(without_buffers(Net()), mp_policy=HALF),
    "fsdp2_bfloat16_compiled": lambda: fsdp2(without_buffers(Net()), True, mp_policy=HALF),
    "unwritable": lambda: fsdp2(Net()) if hasattr(fsdp, "fully_shard") else fsdp1(Net()),
    "talking_compiled": lambda: DDP(with_compiled_head(talking(Net()))),
}


def train(make, run=None, **options):
    seed()
    torch.compiler.reset()
    model, losses = make(), []
    torch.manual_seed(dist.get_rank())
    optimizer = torch.optim.AdamW(model.parameters())
    if run:
        log_next_call(model, run, **options)
    for x, y in batches():
        loss = nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return state_after(model, losses)


def fit_with_lightning(run=None):
    import lightning

    from exporter.callbacks.lightning import GraphCallback

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, batch):
            loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
            self.log("loss", loss, sync_dist=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    seed()
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=1,
        default_root_dir=run,
        callbacks=[GraphCallback()] if run else [],
        **quiet,
    )
    trainer.fit(model := Classifier(), batches())
    return state_after(model)


def fit_with_transformers(run=None):
    import transformers

    from exporter.callbacks.transformers import GraphCallback

    seed()
    sizes = {"hidden_size": 8, "intermediate_size": 12, "vocab_size": 20, "num_hidden_layers": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_attention_heads=2, **sizes))
    arguments = transformers.TrainingArguments(
        str(run or "unused"),
        use_cpu=True,
        ddp_backend="gloo",
        max_steps=3,
        per_device_train_batch_size=2,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    data = [{"input_ids": each, "labels": each} for each in torch.randint(20, (12, 5))]
    callbacks = [GraphCallback(**SAMPLED)] if run else []
    trainer = transformers.Trainer(model, arguments, train_dataset=data, callbacks=callbacks)
    trainer.train()
    assert isinstance(trainer.model_wrapped, DDP)
    return state_after(model)


def report(training, run):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        is_same = training(run) == training(None)
    ours = [str(each.message) for each in caught if issubclass(each.category, ExportWarning)]
    return {"is_same": is_same, "warnings": ours}


def main(root):
    dist.init_process_group("gloo")
    folder = root / str(dist.get_rank())
    folder.mkdir()
    (folder / "unwritable").touch()
    reports = {
        name: report(lambda run, make=make: train(make, run), folder / name)
        for name, make in CASES.items()
        if hasattr(fsdp, "fully_shard") or "fsdp2" not in name  # Before, it needed CUDA.
    }
    for name in ("ddp", "fsdp1", "fsdp2"):
        if name in reports:
            sampled = partial(train, CASES[name], **SAMPLED)
            reports[f"{name}_sampled"] = report(sampled, folder / f"{name}_sampled")
    reports["transformers"] = report(fit_with_transformers, folder / "transformers")
    reports["lightning"] = report(fit_with_lightning, folder / "lightning")
    (folder / "reports.json").write_text(json.dumps(reports))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
