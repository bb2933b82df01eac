"""`wootz.lightning` in one process. test_ranks.py has several."""

import copy
import csv
import pickle
import random
from contextlib import ExitStack

import lightning
import numpy as np
import pytest
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import DeviceStatsMonitor, LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.trainer.states import TrainerStatus
from torch import nn
from torch.testing import assert_close

import wootz
from tests.support.backend_oracle import relative_error
from tests.support.lightning_modules import Classifier, fabric_losses, loader, network, trainer
from tests.support.lightning_oracle import only_wootz_multiplies
from wootz.lightning import WootzAccelerator, WootzStrategy

pytestmark = [
    pytest.mark.filterwarnings("error:Wootz"),
    pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning"),
]
each_front_end = pytest.mark.parametrize("front_end", [lightning.Trainer, lightning.Fabric])


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stages(runner):
    """Functions that run each stage on one module, and give what a user sees."""
    module = Classifier()

    def fit():
        runner.fit(module, loader(), loader())
        return module.state_dict(), dict(runner.callback_metrics)

    return [
        fit,
        lambda: runner.validate(module, loader(), verbose=False),
        lambda: runner.test(module, loader(), verbose=False),
        lambda: runner.predict(module, loader()),
    ]


def test_every_stage_agrees_with_eager_and_runs_in_wootz():
    expected = [stage() for stage in stages(trainer("cpu"))]
    actual = [stage() for stage in stages(trainer("wootz", strategy="wootz"))]
    assert_close(actual, expected, rtol=1.3e-6, atol=1e-5)
    with torch.compiler.set_stance("fail_on_recompile"):
        for stage in stages(trainer("wootz")):  # the strategy may be left out
            with only_wootz_multiplies():
                stage()


def test_a_step_reads_what_it_has_logged():
    class Reader(Classifier):
        def training_step(self, batch):
            loss = nn.functional.cross_entropy(self(batch), batch[1])
            self.log("loss", loss)
            return loss / self.trainer.callback_metrics.get("loss", 1)

    def weights(accelerator):
        module = Reader()
        trainer(accelerator, max_steps=3, limit_val_batches=0).fit(module, loader())
        return module.state_dict()

    assert_close(weights("wootz"), weights("cpu"))


def test_module_is_its_own_between_steps():
    module, copies = Classifier(), []
    attributes = set(vars(module)), dict(vars(module.accuracy))

    def look(*_):
        assert set(vars(module)) == attributes[0]
        assert vars(module.accuracy) == attributes[1]
        copies.extend([copy.deepcopy(module), pickle.loads(pickle.dumps(module))])

    callback = LambdaCallback(on_train_batch_end=look)
    trainer("wootz", max_steps=1, limit_val_batches=0, callbacks=callback).fit(module, loader())
    assert len(copies) == 2


def test_resumed_run_continues_as_an_unbroken_one(tmp_path):
    def fit(seed, **resuming):
        module = Classifier(dropout=0.3)
        for generator in (torch.manual_seed, random.seed, np.random.seed):
            generator(seed)
        saver = ModelCheckpoint(tmp_path / str(seed), "{epoch}", save_top_k=-1)
        runner = trainer("wootz", callbacks=saver, enable_checkpointing=True, limit_val_batches=0)
        runner.fit(module, loader(shuffle=True), **resuming)
        return module.state_dict(), random.random(), np.random.rand()

    path = tmp_path / "1/epoch=0.ckpt"
    assert_close(fit(1), fit(2, ckpt_path=path), rtol=0, atol=0)
    assert {x.name for x in path.parent.iterdir()} == {"epoch=0.ckpt", "epoch=1.ckpt"}
    # This loader refuses every class but PyTorch's own.
    saved = torch.load(path, weights_only=True)["state_dict"]
    assert list(saved) == list(Classifier().state_dict())
    assert_close(Classifier.load_from_checkpoint(path).state_dict(), saved)


def test_failed_save_leaves_the_last_checkpoint(tmp_path):
    fabric = lightning.Fabric(accelerator="wootz")
    fabric.save("last.ckpt", {"step": 1})
    with pytest.raises((AttributeError, pickle.PicklingError)):
        fabric.save("last.ckpt", {"step": 2, "function": lambda: None})
    assert [x.name for x in tmp_path.iterdir()] == ["last.ckpt"]
    assert torch.load("last.ckpt") == {"step": 1}


@pytest.mark.parametrize("others_have_ended", [False, True])
def test_a_rank_that_saves_alone_asks_no_other(others_have_ended, monkeypatch):
    """As OnExceptionCheckpoint does on the rank that failed, and a parent after spawned ranks."""
    runner, module = trainer("wootz", devices=2), Classifier()
    module.trainer = runner
    runner.strategy.connect(module)
    if not others_have_ended:
        monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
        runner.state.status = TrainerStatus.INTERRUPTED
    runner.strategy.save_checkpoint({"optimizer_states": []}, "alone.ckpt")
    assert torch.load("alone.ckpt") == {"optimizer_states": [], "wootz_random_states": []}


def test_mixed_precision_is_the_cpus_autocast():
    def run(name):
        module, runner = Classifier(), trainer(name, precision="bf16-mixed", limit_val_batches=0)
        runner.fit(module, loader())
        return torch.cat(runner.predict(module, loader()))

    actual, expected = run("wootz"), run("cpu")
    assert actual.dtype == torch.bfloat16
    assert relative_error(actual, expected) < 1.6e-2


@each_front_end
@pytest.mark.filterwarnings("ignore:.*GradScaler")
def test_float16_becomes_bfloat16_as_on_lightnings_cpu(front_end):
    with pytest.warns(UserWarning, match="becomes `precision='bf16-mixed'`"):
        strategy = front_end(accelerator="wootz", precision="16-mixed").strategy
    plugin = getattr(strategy, "precision_plugin", None) or strategy.precision
    assert (plugin.precision, plugin.device, plugin.scaler) == ("bf16-mixed", "cpu", None)


class Manual(lightning.LightningModule):
    def __init__(self, with_closure):
        super().__init__()
        self.automatic_optimization = False
        self.net = network()
        self.with_closure = with_closure

    def loss(self, x, labels):
        loss = nn.functional.cross_entropy(self.net(x), labels) / (1 + self.global_step)
        self.log("loss", loss)
        return loss

    def training_step(self, batch):
        optimizer = self.optimizers()
        optimizer.zero_grad()
        if self.with_closure:
            optimizer.step(lambda: self.manual_backward(self.loss(*batch)))
        else:
            self.manual_backward(self.loss(*batch))
            optimizer.step()

    def on_before_optimizer_step(self, optimizer):
        self.log("gradient", self.net[0].bias.grad.norm())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.2)


@pytest.mark.parametrize("with_closure", [False, True])
def test_manual_optimization_does_not_compile_for_each_step(with_closure):
    def fit(name, epochs):
        module, runner = Manual(with_closure), trainer(name, max_epochs=epochs)
        runner.fit(module, loader())
        return module.state_dict(), dict(runner.callback_metrics)

    fit("wootz", 1)
    with only_wootz_multiplies():
        actual = fit("wootz", 3)
    assert_close(actual, fit("cpu", 3))


class Hoarding(Classifier):
    def __init__(self):
        super().__init__()
        self.kept = []

    def predict_step(self, batch):
        self.kept.append(self(batch))
        return self.kept[-1]


class Restless(Classifier):
    label = ""

    def predict_step(self, batch):
        self.label += "."
        return self.net(batch[0]) * len(self.label)


class Looping(Classifier):
    def predict_step(self, batch):
        for _ in range(1):
            torch._dynamo.graph_break()
        return self.net(batch[0])


@pytest.mark.parametrize(
    ("kind", "reason"),
    [(Hoarding, "list self.kept"), (Restless, "again and again"), (Looping, "traced none")],
)
def test_step_that_defeats_tracing_has_its_modules_compiled(kind, reason):
    last_step = ExitStack()

    def before(_trainer, _module, _batch, index):
        if index == 7:
            last_step.enter_context(only_wootz_multiplies())

    watch = LambdaCallback(on_predict_batch_start=before)
    message = f"modules that {kind.__name__}.predict_step.*{reason}"
    with pytest.warns(UserWarning, match=message), last_step:
        actual = trainer("wootz", callbacks=watch).predict(kind(), loader(4))
    assert len(actual) == 8
    assert_close(actual, trainer("cpu").predict(kind(), loader(4)))


def test_step_that_is_not_compiled_warns():
    class Opaque(Classifier):
        @torch.compiler.disable
        def product(self, x):
            return x @ x.T

        def predict_step(self, batch):
            return self.product(batch[0])

    with pytest.warns(UserWarning) as caught:
        trainer("wootz").predict(Opaque(), loader())
    assert sum("no part of Opaque.predict_step" in str(x.message) for x in caught) == 1


def test_options_reach_the_backend():
    runner = trainer("wootz", strategy=WootzStrategy({"freeze": True}), limit_val_batches=0)
    with pytest.raises(wootz.Error, match="freeze=True is for inference"):
        runner.fit(Classifier(), loader())


def test_device_stats_and_teardown(tmp_path):
    logger = CSVLogger(tmp_path)
    settings = {"max_steps": 2, "log_every_n_steps": 1, "limit_val_batches": 0}
    wootz.Buffer("uint8", 1 << 24)
    assert wootz.CPU().stats()["cached_bytes"] >= 1 << 24
    trainer("wootz", logger=logger, callbacks=DeviceStatsMonitor(), **settings).fit(
        Classifier(), loader()
    )
    assert wootz.CPU().stats()["cached_bytes"] < 1 << 24
    with open(logger.experiment.metrics_file_path) as file:
        rows = list(csv.DictReader(file))
    prefix = "DeviceStatsMonitor.on_train_batch_end/"
    for name in [*wootz.CPU().stats(), "cpu_percent", "cpu_vm_percent", "cpu_swap_percent"]:
        assert any(row[prefix + name] for row in rows)
    assert max(float(row[prefix + "allocated_bytes"] or 0) for row in rows) > 0


@pytest.mark.parametrize("strategy", ["auto", WootzStrategy({"fallback": False})])
def test_fabric_trains_and_saves(strategy):
    fabric = lightning.Fabric(accelerator="wootz", strategy=strategy)
    module, losses = fabric_losses(fabric, network())
    assert_close(losses, fabric_losses(lightning.Fabric(accelerator="cpu"), network())[1])
    with only_wootz_multiplies():
        fabric.backward(module(next(iter(loader()))[0]).sum())

    fabric.save("state.ckpt", {"model": module})
    assert_close(torch.load("state.ckpt")["model"], module.module.state_dict())
    fresh = fabric.setup(torch.compile(network(), backend="eager"))
    fabric.load("state.ckpt", {"model": fresh})
    assert_close(fresh.state_dict(), module.state_dict())
    fresh(torch.ones(8, 8))
    with only_wootz_multiplies():
        fresh(torch.ones(8, 8))


def test_fabric_compiles_the_steps_of_a_lightning_module():
    def step(name):
        module = lightning.Fabric(accelerator=name, precision="bf16-mixed").setup(Classifier())
        return lambda: module.training_step(next(iter(loader())), 0)

    fast = step("wootz")
    assert relative_error(fast().detach(), step("cpu")().detach()) < 1.6e-2
    fast()
    with only_wootz_multiplies():
        fast()


@each_front_end
@pytest.mark.parametrize(
    ("devices", "count"), [("auto", 1), (-1, 1), ("-1", 1), ([0], 1), ("0,", 1), (2, 2), (" 3", 3)]
)
def test_devices(front_end, devices, count):
    runner = front_end(accelerator=WootzAccelerator(), strategy=WootzStrategy(), devices=devices)
    assert isinstance(runner.strategy, WootzStrategy)
    assert (runner.world_size, runner.strategy.root_device) == (count, torch.device("cpu"))
    assert (runner.strategy.launcher is None) == (count == 1)


@each_front_end
def test_nodes(front_end):
    assert front_end(accelerator="wootz", devices=2, num_nodes=3).world_size == 6


@each_front_end
@pytest.mark.parametrize(
    ("settings", "kind", "message"),
    [
        ({"devices": [1]}, MisconfigurationException, "cpu:1"),
        ({"devices": "0,1"}, MisconfigurationException, "cpu:1"),
        ({"devices": [0, 0]}, MisconfigurationException, r"devices=\[0, 0\]"),
        ({"devices": -2}, MisconfigurationException, "devices=-2"),
        ({"devices": "many"}, MisconfigurationException, "many"),
        ({"devices": ()}, MisconfigurationException, r"devices=\(\)"),
        ({"devices": 1.5}, TypeError, "must be an int"),
        ({"devices": True}, TypeError, "must be an int"),
        ({"strategy": "ddp"}, MisconfigurationException, "nothing would be compiled"),
    ],
)
def test_refused_settings(front_end, settings, kind, message):
    with pytest.raises(kind, match=message):
        front_end(accelerator="wootz", **settings)


def test_refused_strategies_and_devices():
    with pytest.raises(MisconfigurationException, match="strategy SingleDeviceStrategy"):
        trainer("wootz", strategy=SingleDeviceStrategy())
    with pytest.raises(MisconfigurationException, match="device is cuda:0"):
        WootzAccelerator().setup_device(torch.device("cuda:0"))
    with pytest.raises(MisconfigurationException, match="cuda"):
        WootzStrategy({"device": "cuda:7"})
    with pytest.raises(TypeError, match="unknown option 'fast'"):
        WootzStrategy({"fast": True})
    with pytest.raises(TypeError, match="no argument 'option'"):
        WootzStrategy(option={})
    with pytest.raises(TypeError, match="must be a mapping"):
        WootzStrategy("fast")


def slope_of(critic, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(critic(x).sum(), x, create_graph=True)[0]


class Penalised(Classifier):
    def training_step(self, batch):
        return self(batch).square().mean() + slope_of(self.net, batch[0]).square().mean()


def test_a_gradient_penalty_trains_as_in_eager():
    module = Penalised()
    eager = copy.deepcopy(module)
    with pytest.warns(UserWarning, match="leaves Penalised.training_step to PyTorch"):
        trainer("wootz", strategy="wootz").fit(module, loader())
    trainer("cpu").fit(eager, loader())
    assert_close(module.state_dict(), eager.state_dict())
