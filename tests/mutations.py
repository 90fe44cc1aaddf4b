"""Seeded damage to files that the tests have made."""

import os

MUTANTS = int(os.environ.get("HEADRACE_MUTANTS", "300"))


def mutate(file, rng):
    data = bytearray(file)
    segments = [i for i in range(len(data) - 1) if data[i] == 0xFF and data[i + 1]] or [0]
    for _ in range(rng.choice([1, 1, 2, 5])):
        near_a_marker = rng.choice(segments) + rng.randrange(20)
        at = min(rng.choice([near_a_marker, rng.randrange(len(data))]), len(data) - 1)
        length = rng.choice([1, 2, 7, 100])
        match rng.randrange(8):
            case 0 | 1:
                data[at] ^= 1 << rng.randrange(8)
            case 2:
                data[at] = rng.choice([0, 1, 0x11, 0x22, 0x7F, 0xFF])
            case 3:
                data[at : at + length] = rng.randbytes(length)
            case 4:
                data[at:at] = bytes(
                    [0xFF, rng.choice([0, 0xFF, 0xC4, 0xD0, 0xD3, 0xD9, 0xDA, 0xDD])]
                ) * rng.choice([1, 40])
            case 5:
                del data[at + 1 : at + 1 + length]
            case 6:
                data[at:at] = data[rng.randrange(len(data)) :][:length]
            case 7:
                data[at + 1 :] = rng.choice([b"", b"\xff\xd9"])
    return bytes(data)
