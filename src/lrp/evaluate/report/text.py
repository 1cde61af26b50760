"""The report in a few lines, for the terminal."""

from lrp.evaluate.report import wording
from lrp.evaluate.report.schema import Report


def summary_lines(report: Report) -> list[str]:
    """Return the saving, the quality, the findings and the failed gates of every group."""
    lines = []
    for name, group in report.groups.items():
        if len(report.groups) > 1:
            lines.append(f"Group {name}")
        lines.append(wording.headline(report, group))
        summary = group.summary
        for label, measure in (("Saving ", summary.saving), ("Quality", summary.quality_vs_anchor)):
            if measure:
                lines.append(
                    f"  {label} {measure.value:7.1%}  ({report.interval_level:.0%} interval "
                    f"{measure.low:.1%} to {measure.high:.1%})"
                )
        lines += [wording.basis(group), *wording.findings(report, group)]
        for gate, result in group.gates.items():
            if not result.passed:
                unsure = " (inconclusive)" if result.inconclusive else ""
                lines.append(f"Failed gate {gate}{unsure}: {result.detail}")
    return [*lines, wording.verdict(report)]
