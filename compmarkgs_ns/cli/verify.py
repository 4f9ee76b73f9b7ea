"""ns-verify-watermark."""

import json
import sys
from pathlib import Path

import tyro

from compmarkgs_ns.errors import InputError, exit_on_error, printable
from compmarkgs_ns.memory import start_quickly


def _to_json(value: object) -> str:
    return json.dumps(value, indent=2)


def main(
    paths: list[Path], /, key: Path | None = None, json: bool = False, report: Path | None = None
) -> int:
    """Look for your watermark. Exits with 0 if it is found, 1 if not, and 2 on an error.

    Args:
        paths: Images, videos, .cmgs, .ply, .spz or .splat files, a run's config.yml, or folders.
        key: A key file or a folder of keys. By default, every key in your keyring.
        json: Print the result as JSON.
        report: Also write the result to this self-contained .html page.
    """
    with exit_on_error():
        if not paths:
            raise InputError("name at least one file or folder to test")
        if report is not None and report.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{report}: the report's name must end in .html")
        from compmarkgs_ns.evidence.verdict import verify  # after the checks, since torch is slow

        verdict = verify(paths, key)
        if report is not None:
            from compmarkgs_ns.cli.report import write_report

            write_report(verdict, report)
    for problem in verdict.skipped:
        print(f"Skipped {printable(problem)}", file=sys.stderr)
    if json:
        print(_to_json(verdict.as_json()))
    else:
        lines = [
            verdict.headline,
            *(f"  {name}: {value}" for name, value in verdict.facts()),
            verdict.advice(),
        ]
        print("\n".join(printable(line) for line in lines if line))
    return 0 if verdict.detected else 1


def entrypoint() -> None:
    start_quickly()
    sys.exit(tyro.cli(main, config=(tyro.conf.FlagCreatePairsOff,)))
