"""Trains a small transformer, deterministically. It knows nothing of wavetap.

`job.py MODE` obeys one command on each line of its input, and answers each with a line of JSON.
MODE is `eager`, `graphs` (one CUDA graph for the whole step), `recapture` (a new graph every
few steps) or `churn` (no model, only small graphs that are made and destroyed flat out).
"""

import json
import os
import select
import sys
import time

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import torch
from torch import nn
from torch.nn.functional import cross_entropy as entropy

WORDS, WIDTH, LENGTH, BATCH = 4096, 512, 256, 16
STEPS_FOR_A_GRAPH = 5


class Text(torch.utils.data.Dataset):
    def __len__(self):
        return 1 << 24

    def __getitem__(self, index):
        return (torch.arange(LENGTH + 1) * (index % 61 + 1) + index) % WORDS


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH, 0.0, batch_first=True)
            for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, words):
        state = self.embed(words)  # line: embed
        for layer in self.layers:
            state = layer(state)  # line: layers
        return self.head(state)  # line: head


class Job:
    def __init__(self, mode):
        torch.manual_seed(1)
        torch.use_deterministic_algorithms(True)
        torch.set_float32_matmul_precision("high")
        self.mode, self.losses, self.graph = mode, [], None
        self.model, self.number = Model().cuda(), torch.zeros(1, device="cuda")
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), 1e-4, capturable=True
        )
        self.batches = iter(
            torch.utils.data.DataLoader(Text(), BATCH, num_workers=2, pin_memory=True)
        )
        self.batch = next(self.batches).cuda()
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                self.learn()
        torch.cuda.synchronize()
        self.run(3)

    def learn(self):
        self.optimizer.zero_grad()
        with torch.cuda.nvtx.range("forward"):
            scores = self.model(self.batch[:, :-1]).flatten(0, 1)
            loss = entropy(scores, self.batch[:, 1:].flatten())  # line: loss
        with torch.cuda.nvtx.range("backward"):
            loss.backward()  # line: backward
        with torch.cuda.nvtx.range("optimizer"):
            self.optimizer.step()  # line: optimizer
        return loss.detach()

    def step(self):
        self.batch.copy_(next(self.batches), non_blocking=True)
        if self.mode == "eager":
            self.loss = self.learn()
        else:
            due = self.mode == "recapture" and len(self.losses) % STEPS_FOR_A_GRAPH == 0
            if self.graph is None or due:
                self.graph = torch.cuda.CUDAGraph()
                # The loader's thread pins memory meanwhile, which a global capture forbids.
                with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
                    self.loss = self.learn()
            self.graph.replay()  # line: replay
        self.losses.append(self.loss.item())

    def run(self, steps):
        """Answers with the seconds that a step took."""
        start = time.perf_counter()
        for _ in range(steps):
            self.step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / max(steps, 1)

    def spin(self):
        """Trains until the next command comes, and says `step` after each."""
        while not select.select([sys.stdin], [], [], 0)[0]:
            self.step()
            print("step", flush=True)
        return len(self.losses)

    def launch(self, count):
        """Launches tiny kernels, and answers with the seconds that each took."""
        number, start = self.number, time.perf_counter()
        for _ in range(count):
            number.add_(1)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    def select(self, steps):
        with torch.cuda.profiler.profile():
            self.run(steps)

    def profile(self):
        self.profiler = torch.profiler.profile()
        self.profiler.start()

    def export(self, path):
        self.profiler.stop()
        if path:
            self.profiler.export_chrome_trace(path)

    def versions(self):
        card = torch.cuda.get_device_name()
        return f"{card}, PyTorch {torch.__version__}, Python {sys.version.split()[0]}"

    def history(self):
        return self.losses


class Churn(Job):
    def __init__(self):
        self.losses, self.number = [], torch.zeros(1, dtype=torch.long, device="cuda")
        torch.cuda.synchronize()
        torch.cuda.set_stream(torch.cuda.Stream())
        self.number.sub_(1)
        self.run(1)

    def step(self):
        for _ in range(10):
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin()
            for _ in range(20):
                self.number.sub_(1)
            graph.capture_end()
            graph.replay()
        self.losses.append(self.number.item())


if __name__ == "__main__":
    job = Churn() if sys.argv[1] == "churn" else Job(sys.argv[1])
    print(os.getpid(), flush=True)
    # Unbuffered, so that `spin` sees a command that is waiting.
    for line in open(0, "rb", buffering=0):  # noqa: SIM115
        name, *arguments = json.loads(line)
        print(json.dumps(getattr(job, name)(*arguments)), flush=True)
