"""Markdown tables from the results that compare.py writes as JSON."""

import statistics
from collections.abc import Iterable

from .engines import REFERENCE, SUBJECT
from .measure import Cells
from .rows import HEADLINE


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def number(value: float | None, scale: float = 1) -> str:
    if value is None:
        return "-"
    return f"{value * scale:.0f}" if value * scale >= 100 else f"{value * scale:#.3g}".rstrip(".")


def ratio(cells: Cells, over: str, under: str, key: str = "seconds") -> float | None:
    if key in cells.get(over, {}) and key in cells.get(under, {}):
        return cells[over][key] / cells[under][key]
    return None


def speed_table(results: dict, threads: int) -> str:
    rows = [row for row in results["speed"] if row["threads"] == threads]
    engines, peak = list(results["engines"]), results["peak_gflops"]
    lines = []
    for row in rows:
        cells = row["engines"]
        leads = [ratio(cells, peer, SUBJECT) for peer in engines if peer != SUBJECT]
        line = [row["name"], *(number(cells[engine].get("seconds"), 1e3) for engine in engines)]
        line.append(number(ratio(cells, REFERENCE, SUBJECT)))
        line.append(number(min(filter(None, leads), default=None)))
        if peak:
            seconds = cells.get(SUBJECT, {}).get("seconds")
            line.append(
                f"{row['flops'] / seconds / (peak * 1e9 * threads):.0%}" if row["flops"] and seconds else "-"
            )
        lines.append(line)
    header = [f"Threads: {threads}", *(f"{engine}, ms" for engine in engines)]
    header += [f"{REFERENCE} / ours", "Best peer / ours"] + (["Share of limit"] if peak else [])
    text = table(header, lines)
    headline = [ratio(row["engines"], REFERENCE, SUBJECT) for row in rows if row["name"] in HEADLINE]
    if len(headline) == len(HEADLINE) and all(headline):
        mean = statistics.geometric_mean(headline)
        text += f"\n\nGeometric mean of the first {len(HEADLINE)} rows: {mean:.2f}."
    return text


def startup_table(results: dict) -> str:
    engines = list(results["engines"])
    lines = [
        [
            f"{row['name']}, threads: {row['threads']}, {label}",
            *(number(row["engines"][engine].get(key), scale) for engine in engines),
            number(ratio(row["engines"], SUBJECT, REFERENCE, key)),
        ]
        for label, key, scale in [
            ("load and first run, ms", "seconds", 1e3),
            ("peak memory, MB", "peak_bytes", 1e-6),
        ]
        for row in results["startup"]
    ]
    return table(["Fresh process", *engines, f"Ours / {REFERENCE}"], lines)


def scaling_table(results: dict) -> str:
    small, large = results["scaling"]
    lines = []
    for engine in small["engines"]:
        first, second = (row["engines"][engine].get("load_seconds") for row in (small, large))
        lines.append(
            [engine, number(first, 1e3), number(second, 1e3), number(first and second and second / first)]
        )
    return table(
        ["Load time", f"{small['nodes']:,} nodes, ms", f"{large['nodes']:,} nodes, ms", "Ratio"], lines
    )


def markdown(results: dict) -> str:
    versions = ", ".join(f"{engine} {version}" for engine, version in results["engines"].items())
    parts = [f"{results['machine']}; {versions}."]
    parts += [
        speed_table(results, threads) for threads in sorted({row["threads"] for row in results["speed"]})
    ]
    if results["startup"]:
        parts.append(startup_table(results))
    if results["scaling"]:
        parts.append(scaling_table(results))
    failures = {
        f"- {engine} on {row['name']}: {cell['error'][:200]}": None
        for row in results["speed"] + results["startup"] + results["scaling"]
        for engine, cell in row["engines"].items()
        if "error" in cell
    }
    if failures:
        parts.append("\n".join(failures))
    return "\n\n".join(parts) + "\n"
