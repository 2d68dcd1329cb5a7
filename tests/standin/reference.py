"""Llama 2 in floating point, with its tokenizer and the stand-in's draws."""

import math
from bisect import bisect
from itertools import accumulate, pairwise
from operator import mul

START, END = 1, 2
ROUNDING = 2e-4
_U64 = 2**64 - 1


def encode(checkpoint, prompt):
    ids = {token.text: number for number, token in enumerate(checkpoint.tokens)}
    tokens = []
    for character in map(str.encode, " " + prompt if prompt else ""):
        tokens += [ids[character]] if character in ids else [byte + 3 for byte in character]
    while True:
        texts = [checkpoint.tokens[token].text for token in tokens]
        merges = [(at, ids[a + b]) for at, (a, b) in enumerate(pairwise(texts)) if a + b in ids]
        if not merges:
            return [START, *tokens]
        at, merged = max(merges, key=lambda merge: checkpoint.tokens[merge[1]].score)
        tokens[at : at + 2] = [merged]


def decode(checkpoint, previous, tokens):
    text = b""
    for before, token in pairwise([previous, *tokens]):
        piece = checkpoint.tokens[token].text
        piece = piece.removeprefix(b" ") if before == START else piece
        text += bytes([int(piece[3:5], 16)]) if piece.startswith(b"<0x") else piece
    return text.decode(errors="replace")


def generate(checkpoint, prompt, max_tokens, temperature=0, seed=0, told=()):
    """A draw that falls on the line between two tokens may go to either, so it follows `told`."""
    given, network, output = encode(checkpoint, prompt), Network(checkpoint), []
    for position in range(checkpoint.config.context_length):
        logits = network.forward([*given, *output][position])
        if position + 1 < len(given):
            continue
        token = logits.index(max(logits))
        if temperature:
            sums = list(accumulate(softmax([logit / temperature for logit in logits])))
            token, last = (bisect(sums, draw(seed, position) + by) for by in (-ROUNDING, ROUNDING))
            if len(output) < len(told) and token <= told[len(output)] <= last:
                token = told[len(output)]
        if token in (START, END):
            break
        output.append(token)
        if len(output) == max_tokens:
            break
    return output


class Network:
    def __init__(self, checkpoint):
        self.checkpoint, self.config = checkpoint, checkpoint.config
        self.head_size = self.config.dim // self.config.heads
        self.caches = [[] for _ in range(self.config.layers)]

    def forward(self, token):
        x = list(self.checkpoint.rows("embedding")[token])
        for layer, cache in enumerate(self.caches):
            normed = self.normalize(x, "attention_norm", layer)
            query, key, value = (
                self.apply(name, normed, layer) for name in ("query", "key", "value")
            )
            query, key = self.rotate(query, len(cache)), self.rotate(key, len(cache))
            cache.append((key, value))
            x = add(x, self.apply("output", self.attend(query, cache), layer))
            normed = self.normalize(x, "feed_norm", layer)
            gates = zip(
                self.apply("gate", normed, layer), self.apply("up", normed, layer), strict=True
            )
            hidden = [gate / (1 + math.exp(-gate)) * up for gate, up in gates]
            x = add(x, self.apply("down", hidden, layer))
        classifier = "classifier" if "classifier" in self.checkpoint.tensors else "embedding"
        return self.apply(classifier, self.normalize(x, "final_norm"))

    def apply(self, name, x, layer=0):
        return [dot(row, x) for row in self.checkpoint.rows(name, layer)]

    def normalize(self, x, name, layer=0):
        (gains,) = self.checkpoint.rows(name, layer)
        size = math.sqrt(dot(x, x) / len(x) + 1e-5)
        return [each / size for each in map(mul, gains, x)]

    def rotate(self, x, position):
        turned = []
        for at in range(0, len(x), 2):
            angle = position * 10_000 ** (-(at % self.head_size) / self.head_size)
            point = complex(x[at], x[at + 1]) * complex(math.cos(angle), math.sin(angle))
            turned += [point.real, point.imag]
        return turned

    def attend(self, query, cache):
        size, attended = self.head_size, []
        for head in range(self.config.heads):
            own = query[head * size :][:size]
            start = head * self.config.kv_heads // self.config.heads * size
            shares = softmax([dot(own, key[start:]) / math.sqrt(size) for key, _ in cache])
            attended += [dot(shares, [value[start + i] for _, value in cache]) for i in range(size)]
        return attended


def dot(a, b):
    return sum(map(mul, a, b))


def add(a, b):
    return [x + y for x, y in zip(a, b, strict=True)]


def softmax(scores):
    best = max(scores)
    weights = [math.exp(score - best) for score in scores]
    total = sum(weights)
    return [weight / total for weight in weights]


def draw(seed, position):
    value = seed + (position + 1) * 0x9E3779B97F4A7C15 & _U64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & _U64
    value = (value ^ value >> 27) * 0x94D049BB133111EB & _U64
    return ((value ^ value >> 31) >> 48) / 2**16
