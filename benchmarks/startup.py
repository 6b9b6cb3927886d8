"""The time of ``segtransfer --help`` beside that of importing NumPy."""

import subprocess
import sys
import time

REPEATS = 15


def seconds(*arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def measure() -> list[dict]:
    pairs = [
        (seconds("-m", "segtransfer", "--help"), seconds("-c", "import numpy"))
        for _ in range(REPEATS)
    ]
    ours, peer = map(min, zip(*pairs, strict=True))
    return [
        {
            "work": "segtransfer --help",
            "peer": 'python -c "import numpy"',
            "ours_s": ours,
            "peer_s": peer,
            "target": 0.5,
            "note": f"at most twice the peer's time; the best of {REPEATS} runs each, in turns",
        }
    ]


if __name__ == "__main__":
    for row in measure():
        print(f"{row['peer_s'] / row['ours_s']:.2f}x", row)
