"""Lets `ktool autotune` run where there is no GPU. tests/data/pretending puts it in place.

Planning and compiling are real. A trial is made up: every config is right, and the largest BLOCK is the fastest.
TEST_GPUS lists the machine's models, TEST_TRIALS names a log, and a trial waits until TEST_TRIAL_COMPANY GPUs are in it.
A script has to import no_gpu; its launches really go to the trial worker, and their last config is the fastest.
The trial numbered TEST_HANG_AT_TRIAL hangs. TEST_TIMINGS names a file from record_timings.py, whose samples are replayed.
TEST_DOTS names a log of whether each config has a dot product.
A function's trials are real but for the GPU: see simulated_gpu.py.
"""
import itertools
import json
import os
import time
import types


def install(worker):
    import torch

    from ktool.compat.no_gpu.driver import stand_in_for
    from ktool.model.targets import parse_target
    from ktool.tune.trials import NoRoomError, Trial
    from ktool.tune.worker import launch_transfer, trial_host
    from ktool.tune.worker.buffers import Buffers
    from ktool.model.variants import format_values

    models = os.environ["TEST_GPUS"].split(",")
    visible = [int(index) for index in os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(models))))).split(",")]

    class Runner:
        """In place of the TrialRunner. The last config is the fastest."""

        def __init__(self, prepared, torch_device):
            self.prepared, self.buffers, self.loaded = prepared, Buffers(prepared.arguments), {}

        def load(self, index, key, files):
            assert files["cubin"].startswith(b"\x7fELF")
            self.loaded[index] = self.prepared.prepare_config(index)
            assert self.loaded[index].call.grid
            if log := os.environ.get("TEST_DOTS"):
                with open(log, "a") as file:
                    print(index, self.loaded[index].has_dot(), file=file)

        def check(self, index, name, groups):
            assert {index, *groups.values()} <= self.loaded.keys()
            call = self.loaded[index].call
            if call.pre_hook:
                call.pre_hook(call.hook_arguments)
            return Trial(group=next(iter(groups), name))

        def time(self, indices, repeats):
            assert set(indices) <= self.loaded.keys()
            return {index: [1e4 / (index + 1)] * repeats for index in indices}

    class Pretender(worker.GpuWorker):
        torch_device = "meta"

        def __init__(self, declarations, store=None):
            if any(hasattr(declared, "chooser") for declared in declarations):
                import simulated_gpu
                from ktool.tune.worker import function_runner

                self.torch_device, function_runner.flush_buffer = "cpu", lambda device: torch.empty(1)
                simulated_gpu.install()
            super().__init__(declarations, store)

        def _find_target(self):
            target = parse_target(models[visible[0]])
            stand_in_for(target)
            return target

        def visible_gpus(self):
            return [parse_target(models[index]).device for index in visible], "CUDA_VISIBLE_DEVICES"

        def open(self, launch):
            if os.environ.get("TEST_FULL_GPU") == str(visible[0]):
                raise NoRoomError("the GPU has too little free memory")
            super().open(launch)
            self.is_function = not isinstance(self.runner, Runner)
            self.space = None if self.is_function else self._launch_at(launch).space
            self.label = self.runner.space.call.label if self.is_function else self.space.launch.label
            if recording := os.environ.get("TEST_TIMINGS"):
                samples = json.load(open(recording))["microseconds"][self.label]
                self.samples = {name: itertools.cycle(times) for name, times in samples.items()}

        def check(self, index, name, groups):
            if log := os.environ.get("TEST_TRIALS"):
                with open(log, "a") as file:
                    print(os.environ.get("TEST_NODE", "") + str(visible[0]), self.label, file=file)
                if len(open(log).readlines()) == int(os.environ.get("TEST_HANG_AT_TRIAL", 0)):
                    time.sleep(600)
                while len({line.split()[0] for line in open(log)}) < int(os.environ.get("TEST_TRIAL_COMPANY", 0)):
                    time.sleep(0.05)
            return super().check(index, name, groups)

        def time(self, indices, repeats):
            if self.is_function:
                return super().time(indices, repeats)
            assert super().time(indices, repeats).keys() == set(indices)
            if "TEST_TIMINGS" in os.environ:
                return {i: list(itertools.islice(self.samples[format_values(self.space.configs[i])], repeats)) for i in indices}
            return {index: [1e4 / self.space.configs[index].get("BLOCK", index + 1)] * repeats for index in indices}

    class TorchOnTheHost:
        """With no pinned memory, and no device to choose."""

        cuda = types.SimpleNamespace(current_device=lambda: 0, set_device=lambda device: None)

        def empty(self, *args, pin_memory=False, **kwargs):
            return torch.empty(*args, **kwargs)

        def __getattr__(self, name):
            return getattr(torch, name)

    def start_transfers(self, store):
        worker.host_modules = types.SimpleNamespace(build_launcher=lambda ast: ast.fn.arg_names)

    worker.GpuWorker, trial_host.TrialRunner, launch_transfer.torch = Pretender, Runner, TorchOnTheHost()
    worker.TransferWorker.__init__, worker.TransferWorker.warm_up = start_transfers, lambda self: None
    worker.require_gpu = lambda: parse_target(models[visible[0]])
