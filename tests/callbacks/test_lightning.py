import pytest

from exporter import ExportError, ExportWarning
from exporter.callbacks.compat import LOGGED_STEP
from exporter.ir import NodeKind
from tests.readers.pytorch.models import OLD_GRADIENT_SHAPES
from tests.support.contract import logged
from tests.support.graphs import ancestors, at, with_op
from tests.support.hiding import hidden
from tests.support.needs import require
from tests.support.runs import curve, graph_in, weights_in
from tests.support.training import (
    NET_WEIGHTS,
    Net,
    batches,
    nn,
    outline,
    plain_outline,
    seed,
    state_after,
    torch,
)

lightning = require("lightning.pytorch")
GraphCallback = require("exporter.callbacks.lightning").GraphCallback
log_next_call = require("exporter.callbacks").log_next_call

pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:::pytorch_lightning")


def classifier(package=lightning, reentrant=None):
    class Classifier(package.LightningModule):
        """Has no `forward`, and logs as people do."""

        def __init__(self):
            super().__init__()
            self.net, self.losses = Net(reentrant), []
            self.accuracy = require("torchmetrics").Accuracy("multiclass", num_classes=3)

        def training_step(self, batch, batch_idx):
            logits = self.net(batch[0])
            loss = nn.functional.cross_entropy(logits, batch[1])
            self.log("loss", loss, on_epoch=True)
            self.log("accuracy", self.accuracy(logits, batch[1]), on_epoch=True)
            self.losses.append(loss.item())
            return loss

        def validation_step(self, batch, batch_idx):
            self.net(batch[0][:2])

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    return Classifier()


class Gan(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization, self.losses = False, []
        self.maker, self.critic = nn.Linear(2, 4), nn.Linear(4, 1)

    def training_step(self, batch, batch_idx):
        for_maker, for_critic = self.optimizers()
        self.toggle_optimizer(for_maker)
        fake = self.maker(torch.randn(5, 2))
        self.manual_backward(self.critic(fake).mean())
        self.clip_gradients(for_maker, 0.1, "norm")
        for_maker.step()
        self.zero_grad()
        self.untoggle_optimizer(for_maker)

        def closure():
            loss = (self.critic(batch[0]) - self.critic(fake.detach())).mean()
            for_critic.zero_grad()
            self.manual_backward(loss)
            self.losses.append(loss.item())

        for_critic.step(closure)
        self.lr_schedulers().step()

    def configure_optimizers(self):
        optimizers = [torch.optim.Adam(each.parameters()) for each in (self.maker, self.critic)]
        return optimizers, [torch.optim.lr_scheduler.StepLR(optimizers[0], 1)]


def fit(make, root, callbacks, package=lightning, resume=None, **options):
    seed()
    torch.compiler.reset()
    model = make()
    options = {"max_epochs": 1, "logger": False, "enable_checkpointing": False} | options
    trainer = package.Trainer(
        default_root_dir=root,
        callbacks=callbacks,
        accelerator="cpu",
        enable_progress_bar=False,
        enable_model_summary=False,
        log_every_n_steps=1,
        **options,
    )
    validation = batches(1) if "Classifier" in repr(model) else None
    trainer.fit(model, batches(), validation, ckpt_path=resume)
    metrics = {name: value.item() for name, value in trainer.callback_metrics.items()}
    return state_after(model, model.losses, metrics, trainer.global_step)


def inexact(graph, _):
    """Like any real compiler, this does not give the eager numbers."""
    return lambda *x: [y * 1.5 if y.is_floating_point() else y for y in graph(*x)]


def compiled_classifier():
    model = classifier()
    model.log = torch.compiler.disable(model.log)  # The compiler fails on Lightning's own code.
    model.accuracy.forward = torch.compiler.disable(model.accuracy.forward)
    return torch.compile(model, backend=inexact)


def compiled_gan():
    model = Gan()
    model.critic = torch.compile(model.critic, backend=inexact)
    return model


def assert_same_training(make, root, **options):
    without = fit(make, root, [], **options)
    assert fit(make, root, GraphCallback(strict=True), **options) == without
    return graph_in(root)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (classifier, {"accumulate_grad_batches": 2, "gradient_clip_val": 0.1}),
        (lambda: classifier(reentrant=True), {"precision": "bf16-mixed"}),
        (lambda: classifier(reentrant=False), {"precision": "bf16-mixed"}),
        (compiled_classifier, {"precision": "bf16-mixed"}),
    ],
)
def test_the_first_training_step_is_logged_without_its_logging(tmp_path, make, options):
    graph = assert_same_training(make, tmp_path, **options)
    assert outline(graph, ("net",)) == plain_outline()
    outside = [node.op for node in graph.nodes if node.scope[:1] != ("net",) and node.inputs]
    assert outside[:2] == ["cross_entropy", "item"]
    assert len(outside) == 3
    assert weights_in(graph) == {f"net/{name}": shape for name, shape in NET_WEIGHTS.items()}
    assert {at(graph, "batch/0"), at(graph, "batch/1")} <= ancestors(at(graph, "loss"))


@pytest.mark.parametrize("make", [Gan, compiled_gan])
def test_manual_optimisation_shows_the_losses_and_no_updates(tmp_path, make):
    graph = assert_same_training(make, tmp_path)
    ops = " ".join(op for _, op, *_ in outline(graph))
    assert ops == "randn linear linear mean linear detach linear sub mean item"
    assert [at(graph, name).inputs[0].producer for name in ("loss", "loss_1")] == with_op(
        graph, "mean"
    )
    assert all(node.attrs["trainable"] for node in graph.nodes if node.kind is NodeKind.PARAMETER)


def test_the_older_package_works_too(tmp_path):
    package = require("pytorch_lightning")
    graph = assert_same_training(lambda: classifier(package), tmp_path, package=package)
    assert outline(graph, ("net",)) == plain_outline()


def test_the_graph_goes_beside_the_scalars(tmp_path):
    loggers = require("lightning.pytorch.loggers")
    both = [loggers.CSVLogger(tmp_path / "csv"), loggers.TensorBoardLogger(tmp_path, "board")]
    fit(classifier, tmp_path, [GraphCallback()], logger=both, max_epochs=2)
    graph_in(tmp_path / "board/version_0")
    assert len(logged(tmp_path / "board/version_0").Scalars("loss_step")) == 6


def test_a_resumed_fit_is_the_same_and_logs_its_graph(tmp_path):
    fit(classifier, tmp_path, [GraphCallback(tmp_path / "first")], enable_checkpointing=True)
    (saved,) = tmp_path.glob("checkpoints/*")
    assert_same_training(classifier, tmp_path, resume=saved, max_epochs=2)


def test_a_skipped_batch_is_not_the_first(tmp_path):
    def make():
        model = classifier()
        model.on_train_batch_start = lambda *_: -1 if model.current_epoch == 0 else None
        return model

    assert_same_training(make, tmp_path, max_epochs=2)


def test_a_failure_warns_once_or_if_strict_stops_the_fit(tmp_path):
    (blocked := tmp_path / "file").touch()
    with pytest.warns(ExportWarning, match="training goes on") as caught:
        assert fit(classifier, tmp_path, [GraphCallback(blocked)]) == fit(classifier, tmp_path, [])
    assert sum(issubclass(each.category, ExportWarning) for each in caught) == 1
    with pytest.raises(ExportError, match="file"):
        fit(classifier, tmp_path, [GraphCallback(blocked, strict=True)])


@pytest.mark.parametrize("is_compiled", [False, True])
def test_fabric(tmp_path, is_compiled):
    def train(run):
        seed()
        torch.compiler.reset()
        fabric = require("lightning.fabric").Fabric(accelerator="cpu", precision="bf16-mixed")
        model = torch.compile(Net(), backend="eager") if is_compiled else Net()
        model, optimizer = fabric.setup(model, torch.optim.AdamW(model.parameters()))
        if run:
            log_next_call(model, run, strict=True)
        for x, y in fabric.setup_dataloaders(batches()):
            fabric.backward(nn.functional.cross_entropy(model(x), y))
            optimizer.step()
        return state_after(model)

    assert train(tmp_path) == train(None)
    assert outline(graph_in(tmp_path)) == plain_outline()


@OLD_GRADIENT_SHAPES
@pytest.mark.parametrize(
    ("make", "weight"), [(classifier, "net/head/weight"), (Gan, "maker/weight")]
)
def test_layers_are_sampled_at_the_loggers_steps(tmp_path, make, weight):
    callback = GraphCallback(tmp_path, every=2, gradients=True)
    assert fit(make, tmp_path, [callback], max_epochs=2) == fit(make, tmp_path, [], max_epochs=2)
    norms = curve(tmp_path, f"{weight}/gradient/norm")
    assert list(norms) == [0, 2, 4]
    assert all(norms.values())


def test_without_the_loggers_step_only_curves_of_several_optimizers_are_given_up(tmp_path):
    with hidden(LOGGED_STEP):
        fit(Gan, tmp_path / "graph", [GraphCallback(strict=True)])
        with pytest.warns(ExportWarning, match="has no lightning.*_batches_that_stepped") as caught:
            fit(Gan, tmp_path / "curves", [GraphCallback(every=2)])
    assert sum(issubclass(each.category, ExportWarning) for each in caught) == 1
    assert "maker/weight" in weights_in(graph_in(tmp_path / "graph"))


def test_the_batch_whose_loss_is_not_finite_is_logged(tmp_path):
    def make():
        model = classifier()
        model.net.head.register_forward_hook(lambda _, x, y: y / (model.global_step != 1))
        return model

    with pytest.warns(ExportWarning, match="At step 1: 'net/head/div"):
        fit(make, tmp_path, [GraphCallback(tmp_path, find_nan=True)])
