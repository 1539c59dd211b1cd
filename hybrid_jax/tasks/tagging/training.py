"""What the loop needs of any task that trains a `Runner` on examples."""

import abc
import logging
import zlib
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array, PRNGKeyArray

from hybrid_jax.tasks.batching import Packed, Sizes
from hybrid_jax.tasks.examples import digest
from hybrid_jax.tasks.splits import Splits
from hybrid_jax.tasks.tagging.runner import Runner
from hybrid_jax.tasks.tagging.settings import BatchedTrainConfig
from hybrid_jax.training.learner import Learner, gradient_descent, overlaid, whole_batch
from hybrid_jax.training.optimizers import WholeBatch
from hybrid_jax.training.task import Params, Selection

logger = logging.getLogger(__name__)

_FEWEST_STEPS = 32  # in an epoch; a small corpus gets smaller batches
_SHORT = 32  # where a step sees all the data, padding costs more than a second shape


class PackedTraining(abc.ABC):
    """A subclass says what `gold` holds for an array of item numbers, and gives the loss."""

    selection: Selection

    def __init__(
        self,
        runner: Runner,
        splits: Splits,
        config: BatchedTrainConfig,
        seed: int,
        gold: Callable[[Any], Any],
        loss: Callable[[Any, Any, Array], Array],
    ) -> None:
        self.runner, self.splits, self._config, self._seed = runner, splits, config, seed
        self._gold, self._loss = gold, loss
        items = sum(len(example.inputs) for example in splits.train)
        whole = isinstance(config.optimizer, WholeBatch)
        size = min(config.batch_tokens, items if whole else items // _FEWEST_STEPS)
        self.corpus = runner.corpus(splits.train, size, Sizes(), _SHORT if whole else None)
        self.num_batches = len(self.corpus.packs)
        self.batch_weight = items / self.num_batches
        logger.info(
            f"{len(splits.train)} training sequences ({items} items), {len(splits.dev)} for "
            f"development, {len(splits.test)} for testing."
        )

    def init(self, key: PRNGKeyArray, part: tuple[Packed, Any]) -> Params:
        return self.runner.network.init(key, part[0])["params"]

    def batch(self, index: int) -> tuple[Packed, Any]:
        pack = self.corpus.packs[index].own()
        return self.corpus.packed(pack), self._gold(pack.items_by_sequence())

    def describe(self, index: int) -> str:
        return "; ".join(self.splits.train[i].place() for i in self.corpus.packs[index].members())

    def loss(
        self, params: Params, part: tuple[Packed, Array], key: PRNGKeyArray | None, progress: Array
    ) -> Array:
        rngs = {} if key is None else {"dropout": key}
        structure = self.runner.network.apply({"params": params}, part[0], train=True, rngs=rngs)
        return self._loss(structure, part[1], progress).sum()

    @abc.abstractmethod
    def validate(self, params: Params) -> dict[str, float]: ...

    def watch(self, history: list[dict[str, Any]]) -> None:  # noqa: B027
        """No criterion for labelling can collapse."""

    def learner(self, params: Params) -> Learner:
        params = overlaid({"embedding": self.runner.inputs.initial()}, params)
        whole = isinstance(self._config.optimizer, WholeBatch)
        return (whole_batch if whole else gradient_descent)(self, self._config, self._seed, params)

    def frozen(self) -> Params:
        return self.runner.inputs.frozen()

    def fingerprint(self) -> dict[str, str]:
        digests = {name: digest(examples) for name, examples in self.splits._asdict().items()}
        if arrays := jax.tree.leaves([self.frozen(), self.runner.inputs.initial()]):
            digests["embedding"] = str(sum(zlib.crc32(x.tobytes()) for x in arrays))
        return digests
