"""`lrp demo`."""

import shlex
import textwrap
from pathlib import Path
from typing import Annotated, Literal

import typer

from lrp.cli.output import notice, print_report

app = typer.Typer()


@app.command()
def demo(
    scenario: Annotated[
        Literal["assistant", "case-study"], typer.Option(help="The invented workload.")
    ] = "assistant",
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the policy.")] = Path(
        "lrp-demo"
    ),
    auto: Annotated[
        bool, typer.Option("--auto", help="Play the whole story of `lrp auto`, in two minutes.")
    ] = False,
    serve: Annotated[
        bool, typer.Option("--serve", help="Then run a gateway on the mock models until Ctrl-C.")
    ] = False,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port of that gateway.")] = 4000,
) -> None:
    """Run every stage on mock models, with no key or network.

    Example: lrp demo --scenario case-study --out case-study
    """
    if auto and scenario != "assistant":
        raise typer.BadParameter("--auto plays only the assistant.", param_hint="--scenario")
    if serve or auto:
        from lrp.demo import gateway
        from lrp.gateway.launch import require_litellm

        require_litellm()
    print(
        "This demo is synthetic: its prompts, models, prices and saving are invented.", flush=True
    )
    if auto:
        from lrp.demo.auto.story import play

        play(out, port=port, serve=serve, say=lambda text: print(text, flush=True))
        return
    from lrp.demo import assistant, case_study
    from lrp.demo.pipeline import run_demo
    from lrp.training.folder import REPORT_HTML

    chosen = (assistant if scenario == "assistant" else case_study).scenario()
    result = run_demo(chosen, out, notice)
    policy = result.load()
    print("\nNew prompts, routed:")
    for task in chosen.examples:
        decision = policy.route(
            {"messages": task.prompt, "tools": task.tools, "max_tokens": chosen.max_tokens}
        )
        print(f"  {decision.model:6}  {textwrap.shorten(task.prompt, 70, placeholder=' ...')}")
    print()
    print_report(result.evaluation, out / REPORT_HTML, as_json=False)
    prompts = [task.prompt for task in chosen.examples]
    print(f"Next: {shlex.join(['lrp', 'route', str(out), '--prompt', prompts[0]])}")
    if serve:
        gateway.serve(out, port=port, answer=chosen.answer, prompts=prompts)
