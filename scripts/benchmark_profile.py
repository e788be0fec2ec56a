"""Prints how much of a run the per-layer times of `slim profile` account for, as a Markdown table.

Usage: python scripts/benchmark_profile.py [--provider NAME] MODEL...

With a provider, the table compares it with the CPU instead.
"""

import argparse
from pathlib import Path

from tabulate import tabulate

import slim
from slim.system.units import format_milliseconds


def layers_row(path: Path) -> dict[str, object]:
    found = slim.profile(path).models[0].measurements[0]
    parts, median = found.breakdown, found.latency.median_ms
    return {
        "Runtime": found.runtime,
        "Layers": len(parts.layers),
        "Median run": format_milliseconds(median),
        "Layers' share": f"{parts.total_ms / median:.0%}",
        "With the call": f"{parts.coverage:.0%}",
    }


def provider_row(path: Path, provider: str) -> dict[str, object]:
    one, four, device, _ = slim.profile(path, providers=provider, threads=(1, 4)).models[0].measurements
    return {
        "CPU, 1 thread": format_milliseconds(one.latency.median_ms),
        "CPU, 4 threads": format_milliseconds(four.latency.median_ms),
        provider: format_milliseconds(device.latency.median_ms),
        "Its first run": format_milliseconds(device.first_run_ms),
        "Copies": format_milliseconds(device.breakdown.copy_ms),
        "Layers on the CPU": f"{len(device.breakdown.cpu_fallbacks)} of {len(device.breakdown.layers)}",
        "SQNR": f"{device.sqnr_db:.0f} dB",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--provider")
    arguments = parser.parse_args()
    rows = [
        {"Model": path.parent.name if path.stem == "model" else path.name}
        | (provider_row(path, arguments.provider) if arguments.provider else layers_row(path))
        for path in arguments.models
    ]
    print(tabulate(rows, headers="keys", tablefmt="github"))


if __name__ == "__main__":
    main()
