"""how time and memory grow with the state, the best of two runs"""

from pathlib import Path

from engine import MIB, Engine
from report import Report, best_of

# Time for each unit may grow by this much over the range, for caches and a disk's changing speed.
SLACK = 1.5


def run_paths(scratch: Path, tensors: int, elements: int) -> tuple[dict[str, float], float]:
    """The seconds of each path, and the peak memory of any."""
    with Engine(scratch / "run") as engine:
        engine.do("generate", tensors, elements)
        engine.do("new_slot")
        paths = {
            "snapshot": lambda: engine.seconds("snapshot"),
            "commit": engine.commit_full,
            "restore from a slot": lambda: engine.seconds("load_slot"),
            "restore from disk": engine.load_cold,
        }
        seconds = best_of(2, paths)
        # The second checkpoint is full too. The third has a base, and so takes the most memory.
        engine.do("write_rank_payload")
        engine.do("snapshot")
        engine.do("commit")
        measured = ("snapshot", "commit", "write_rank_payload", "load_slot", "load_disk")
        return seconds, max(engine.peak_memory[name] for name in measured)


def measure_range(report: Report, scratch: Path, unit: str, counts: dict[str, int], elements: int) -> None:
    runs = {label: run_paths(scratch, count, elements) for label, count in counts.items()}
    first, *_, last = counts
    for name in runs[first][0]:
        report.note(
            f"{name}: {', '.join(counts)} {unit}",
            ", ".join(f"{run[0][name] * 1e3:.0f}" for run in runs.values()) + " ms",
        )
    for name in runs[first][0]:
        growth = runs[last][0][name] / runs[first][0][name] / (counts[last] / counts[first])
        report.at_most(f"{name}: time at {last} {unit} / linear from {first}", growth, SLACK, "x")
    report.at_most(f"memory beyond the slots at {last} {unit}", runs[last][1] / MIB, 128, " MiB")


def measure(report: Report, scratch: Path) -> None:
    measure_range(report, scratch, "tensors", {"1,000": 1000, "10,000": 10_000, "100,000": 100_000}, 1024)
    measure_range(report, scratch, "GiB", {"0.5": 128, "2": 512, "5": 1280}, 1 << 20)
