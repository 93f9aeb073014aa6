"""The matrix. A case is one run of infermux-bench, in which the contenders' repeats are interleaved."""

from dataclasses import dataclass, replace

REPEATS = 3
DEFAULT, NNG, UNBATCHED = "", "--lane nng", "--max-batch 1"
SPIN = "--spin 2000"  # longer than the gap between requests at 1,000 a second


@dataclass(frozen=True)
class Case:
    name: str  # GROUP/WHAT
    model: str  # a file in the build's bench folder
    clients: int = 1
    rate: int = 0  # of each client; 0 is back to back
    seconds: float = 0.3
    repeats: int = REPEATS
    brokers: tuple[str, ...] = (DEFAULT,)  # the options of each
    gateway: str | None = None  # the options of its broker
    python: bool = False
    python_only: bool = False
    triton: bool = True
    copies: bool = False
    tuning_clients: int = 0  # for tuning Triton, where all of them would take too long
    inputs: tuple[str, ...] = ("--copy",)  # options of infermux-bench, which tuning Triton needs too
    extras: tuple[str, ...] = ()  # those that it does not
    requests: str = ""  # a file for --inputs, in the build's bench folder
    longest: int = 0  # of their lengths, if those vary. Triton's clients may then pad them.
    neighbours: tuple["Case", ...] = ()  # these saturate the same broker meanwhile

    @property
    def judges_latency(self) -> bool:
        """Otherwise the clients saturate the machine, and throughput is what counts."""
        return self.clients == 1 or self.rate > 0


def lengths(tokens: str) -> tuple[str, ...]:
    return ("--copy", "--lengths", tokens)


def in_place(sizes: str) -> tuple[str, ...]:
    return ("--sizes", sizes)


RELU = Case("", "relu.onnx", brokers=(DEFAULT, NNG), gateway=DEFAULT, python=True)
MLP = Case("", "mlp-256-1024-1024-32.onnx", brokers=(DEFAULT, NNG))
BUSY_MLP = replace(MLP, copies=True)
MINILM = Case("", "minilm.onnx", seconds=0.5, inputs=lengths("16"))
RESNET = Case("", "resnet18.onnx", seconds=0.6, inputs=())
SMALL_POLICY = Case("", "", clients=64, triton=False, copies=True)

CASES = [
    replace(RELU, name="call/relu"),
    replace(MLP, name="call/mlp", gateway=DEFAULT, python=True),
    replace(RELU, name="paced/relu-1000", rate=1000, brokers=(DEFAULT, NNG, SPIN)),
    replace(RELU, name="paced/relu-30", rate=30, seconds=0.8, gateway=None, python=False),
    replace(MLP, name="paced-mlp/1000", rate=1000, brokers=(DEFAULT, NNG, SPIN)),
    replace(MLP, name="paced-mlp/30", rate=30, seconds=0.8, brokers=(DEFAULT,)),
    replace(MLP, name="paced-mlp/64x30", clients=64, rate=30, brokers=(DEFAULT,)),
    replace(RELU, name="clients/relu-8", clients=8, python=False),
    replace(RELU, name="clients/relu-64", clients=64, seconds=0.4),
    replace(BUSY_MLP, name="policy/8", clients=8),
    replace(
        BUSY_MLP,
        name="policy/64",
        clients=64,
        seconds=0.4,
        brokers=(DEFAULT, NNG, UNBATCHED),
        gateway=DEFAULT,
        python=True,
    ),
    Case(
        "sizes/ignore",
        "ignore.so",
        seconds=0.1,
        repeats=7,
        python=True,
        triton=False,
        inputs=in_place("64,64KiB,64MiB"),
    ),
    Case("sizes/relu-64KiB", "relu.onnx", inputs=in_place("64KiB")),
    Case("sizes/relu-1MiB", "relu.onnx", gateway=DEFAULT, inputs=in_place("1MiB")),
    Case("sizes/relu-64MiB", "relu.onnx", inputs=in_place("64MiB")),
    replace(MINILM, name="minilm/128-tokens", repeats=5, inputs=lengths("128")),
    replace(MINILM, name="minilm/16-tokens", repeats=5, seconds=0.3),
    replace(MINILM, name="minilm/at-30", rate=30, python=True),
    replace(MINILM, name="minilm-clients/8", clients=8),
    Case(
        "memory/minilm-16",
        "minilm.onnx",
        clients=16,
        seconds=1.2,
        copies=True,
        requests="sentences.json",
        longest=128,
    ),
    Case(
        "sentences/32",
        "minilm.onnx",
        clients=32,
        seconds=1.2,
        brokers=(DEFAULT, UNBATCHED),
        python=True,
        python_only=True,
        copies=True,
        requests="sentences.json",
        longest=128,
    ),
    Case(
        "silero/64",
        "silero.onnx",
        clients=64,
        seconds=0.5,
        triton=False,
        copies=True,
        inputs=("--copy", "--shape=input=1,576", "--shape=state=2,1,128"),
        requests="silero.json",
    ),
    replace(RESNET, name="resnet/1", repeats=5),
    replace(RESNET, name="resnet/8", clients=8),
    replace(
        RESNET,
        name="resnet-clients/64",
        clients=64,
        seconds=3,
        repeats=2,
        tuning_clients=8,
        brokers=(DEFAULT, UNBATCHED),
    ),
    Case("crowd/relu-8", "crowd.yaml", clients=8, extras=("--idle", "0,92,992")),
    replace(SMALL_POLICY, name="scheduling/mlp-256", model="mlp-64-256-256-8.onnx"),
    replace(SMALL_POLICY, name="scheduling/mlp-512", model="mlp-128-512-512-16.onnx"),
    replace(MLP, name="scheduling/flood", rate=500, brokers=(DEFAULT,), triton=False, extras=("--flood",)),
    Case(
        "scheduling/beside-slow",
        "relu.onnx",
        rate=100,
        seconds=2,
        triton=False,
        neighbours=(replace(RESNET, clients=32), replace(MINILM, clients=32, inputs=lengths("128"))),
    ),
]
