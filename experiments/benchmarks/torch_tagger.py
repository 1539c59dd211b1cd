"""The peer for whole runs: a BiLSTM-CRF chunker as one would write it in PyTorch.

    python torch_tagger.py TRAIN TEST PREDICTIONS [--epochs N] [--seed N]

It writes `word gold predicted` lines for `hybrid-jax score`, and prints its rates as JSON. Batches
are sorted by length and prepared once, Adam is fused, and nothing is evaluated between epochs.
"""

import argparse
import gzip
import json
import random
import time
from collections import Counter
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from torchcrf import CRF

Sentence = list[tuple[str, str]]
BATCH, WORD_LENGTH = 32, 20
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Tagger(nn.Module):
    """Word embedding 100, character CNN 32 to 64, BiLSTM 200 each way, CRF."""

    def __init__(self, words: int, characters: int, tags: int) -> None:
        super().__init__()
        self.words = nn.Embedding(words, 100)
        nn.init.normal_(self.words.weight, std=0.1)
        self.characters = nn.Embedding(characters, 32, padding_idx=0)
        self.convolution = nn.Conv1d(32, 64, 3, padding=1)
        self.lstm = nn.LSTM(164, 200, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(0.5)
        self.output = nn.Linear(400, tags)
        self.crf = CRF(tags, batch_first=True)

    def forward(self, words: Tensor, characters: Tensor, lengths: Tensor) -> Tensor:
        """The emission scores."""
        spelled = self.convolution(self.characters(characters.flatten(0, 1)).transpose(1, 2))
        spelled = spelled.max(2).values.relu().unflatten(0, words.shape)
        inputs = self.dropout(torch.cat([self.words(words), spelled], 2))
        states, _ = self.lstm(pack_padded_sequence(inputs, lengths, batch_first=True))
        return self.output(self.dropout(pad_packed_sequence(states, batch_first=True)[0]))


def read(path: Path) -> list[Sentence]:
    """The (word, tag) pairs of each sentence, longest sentence first."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        blocks = [block.splitlines() for block in file.read().strip().split("\n\n")]
    sentences = [[(line.split()[0], line.split()[-1]) for line in block] for block in blocks]
    return sorted(sentences, key=len, reverse=True)


def main() -> None:
    """Train, tag the test file, and print the rates."""
    parser = argparse.ArgumentParser()
    for name in ("train", "test", "predictions"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    random.seed(options.seed)

    train, test = read(options.train), read(options.test)
    counts = Counter(word.lower() for sentence in train for word, _ in sentence)
    words = {word: i for i, word in enumerate((w for w, n in counts.items() if n > 1), 2)}
    alphabet = sorted({c for sentence in train for word, _ in sentence for c in word})
    characters = {character: i for i, character in enumerate(alphabet, 2)}
    tags = sorted({tag for sentence in train for _, tag in sentence})
    tag_ids = {tag: i for i, tag in enumerate(tags)}

    def encode(batch: list[Sentence]) -> tuple[Tensor, ...]:
        width = min(WORD_LENGTH, max(len(word) for sentence in batch for word, _ in sentence))

        def spell(word: str) -> list[int]:
            return ([characters.get(c, 1) for c in word] + [0] * width)[:width]

        rows = (
            [[words.get(word.lower(), 1) for word, _ in sentence] for sentence in batch],
            [[spell(word) for word, _ in sentence] for sentence in batch],
            [[tag_ids.get(tag, 0) for _, tag in sentence] for sentence in batch],
        )
        padded = [pad_sequence(list(map(torch.tensor, row)), batch_first=True) for row in rows]
        return *(x.to(DEVICE) for x in padded), torch.tensor([len(sentence) for sentence in batch])

    def batched(sentences: list[Sentence]) -> list[tuple[Tensor, ...]]:
        return [encode(sentences[i : i + BATCH]) for i in range(0, len(sentences), BATCH)]

    batches = batched(train)
    model = Tagger(len(words) + 2, len(characters) + 2, len(tags)).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), 4e-3, fused=True)
    steps = options.epochs * len(batches)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
    began = time.perf_counter()
    for _ in range(options.epochs):
        random.shuffle(batches)
        for word_ids, spellings, labels, lengths in batches:
            emissions = model(word_ids, spellings, lengths)
            loss = -model.crf(emissions, labels, word_ids > 0, reduction="mean")
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            optimizer.step()
            schedule.step()
    trained = time.perf_counter()

    model.eval()
    with torch.inference_mode():
        paths = [
            path
            for word_ids, spellings, _, lengths in batched(test)
            for path in model.crf.decode(model(word_ids, spellings, lengths), word_ids > 0)
        ]
    tagged = time.perf_counter()
    with options.predictions.open("w", encoding="utf-8") as file:
        for sentence, path in zip(test, paths, strict=True):
            for (word, tag), label in zip(sentence, path, strict=True):
                print(word, tag, tags[label], file=file)
            print(file=file)
    rates = {
        "training_rate": options.epochs * sum(map(len, train)) / (trained - began),
        "tagging_rate": sum(map(len, test)) / (tagged - trained),
    }
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
