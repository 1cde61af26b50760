"""The report in a few lines, for the terminal."""

from lrp.evaluate.report import wording
from lrp.evaluate.report.schema import Report


def summary_lines(report: Report) -> list[str]:
    """Return the verdict, each group's saving and quality, the next step, and then the reasons."""
    lines, reasons = [report.verdict], []
    for name, group in report.groups.items():
        prefix, summary = f"Group {name}: " * (len(report.groups) > 1), group.summary
        lines.append(prefix + wording.headline(group))
        for label, measure in (("Saving ", summary.saving), ("Quality", summary.quality_vs_anchor)):
            if measure and measure.low < measure.high:
                lines.append(
                    f"  {label} {measure.value:7.1%}  ({report.interval_level:.0%} interval "
                    f"{measure.low:.1%} to {measure.high:.1%})"
                )
        reasons += ["", prefix + wording.policy(group), wording.basis(group)]
        reasons += wording.findings(report, group)
        for gate, result in group.gates.items():
            if result.blocking and not result.passed:
                unsure = " (inconclusive)" if result.inconclusive else ""
                reasons.append(f"Failed gate {gate}{unsure}: {result.detail}")
    return [*lines, f"Next: {report.next_step}", *reasons]
