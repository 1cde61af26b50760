"""`lrp gateway` and `lrp gateway init`."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from lrp.cli.options import (
    Check,
    CheckTimeout,
    FullLogs,
    Host,
    MaxBodyMib,
    Policies,
    Port,
    RequireSigned,
    Trust,
    Workers,
)
from lrp.cli.output import notice

app = typer.Typer()
gateway = typer.Typer()
app.add_typer(gateway, name="gateway")

_POLICY_HELP = "A folder written by `lrp fit`, or a store."


@gateway.callback(invoke_without_command=True, subcommand_metavar="[init]")
def serve(
    context: typer.Context,
    config: Annotated[Path, typer.Option(help="A LiteLLM config.")] = Path("litellm.yaml"),
    policy: Policies = None,
    mode: Annotated[
        Literal["shadow", "enforce", "baseline"] | None,
        typer.Option(help="Only enforce serves the policy's choice.  [default: shadow]"),
    ] = None,
    rollout: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="Route this share of the conversations; the anchor has the rest."
        ),
    ] = None,
    on_error: Annotated[
        Literal["fail_closed", "fallback"] | None,
        typer.Option(help="If the policy fails: 502, or the first target.  [default: fail_closed]"),
    ] = None,
    check: Check = None,
    check_timeout: CheckTimeout = None,
    ledger: Annotated[
        str | None,
        typer.Option(metavar="URL", help="SQLite or PostgreSQL.  [default: sqlite:///ledger.db]"),
    ] = None,
    host: Host = "127.0.0.1",
    port: Port = 4000,
    workers: Workers = 1,
    max_body_mib: MaxBodyMib = None,
    trust: Trust = None,
    require_signed: RequireSigned = False,
    policy_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Ask this `lrp serve`, in place of --policy.")
    ] = None,
    policy_timeout_ms: Annotated[
        int | None, typer.Option(help="How long to wait for it.  [default: 500]")
    ] = None,
    include_request: Annotated[
        bool, typer.Option("--include-request", help="Send it the content, which it decides by.")
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(help="A host that it may be on, beside loopback. Repeatable."),
    ] = None,
    feedback: Annotated[
        bool, typer.Option("--feedback", help="Tell it the status and latency of each call.")
    ] = False,
    capture: Annotated[
        str | None, typer.Option(metavar="FILE", help="Append requests, with content, to this.")
    ] = None,
    capture_project: Annotated[
        list[str] | None, typer.Option(help="A project whose requests are captured. Repeatable.")
    ] = None,
    capture_rate: Annotated[
        float | None, typer.Option(help="The share of them that is captured.  [default: 1]")
    ] = None,
    capture_answers: Annotated[
        str | None, typer.Option(metavar="FILE", help="Append their answers to this.")
    ] = None,
    full_logs: FullLogs = False,
) -> None:
    """Run the LiteLLM proxy, with a policy choosing the model.

    Callers present the key in LITELLM_MASTER_KEY.

    \b
    Example:
      lrp gateway init policy --out litellm.yaml
      lrp gateway --config litellm.yaml --policy policy --mode shadow
    """
    if context.invoked_subcommand:
        return
    from lrp.gateway.launch import prepare
    from lrp.gateway.settings import GatewaySettings

    given = {name: value for name, value in context.params.items() if value not in (None, ())}
    flags = {name: value for name, value in given.items() if value is not False}
    settings = GatewaySettings.read(os.environ, **flags | {"trust": trust and str(trust)})
    launch = prepare(config, settings, host=host, port=port, workers=workers, full_logs=full_logs)
    notice(f"Starting LiteLLM on http://{host}:{port}, in {settings.mode} mode.")
    os.execve(launch.command[0], launch.command, launch.environment)


@gateway.command()
def init(
    folder: Annotated[Path | None, typer.Argument(metavar="DIR", help=_POLICY_HELP)] = None,
    policy: Annotated[Path | None, typer.Option(metavar="DIR", help="The same as DIR.")] = None,
    base: Annotated[
        Path | None, typer.Option("--from", help="A LiteLLM config to add the group to.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(help="The model name that callers send.  [default: auto]")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The file to write, else print it.")] = None,
    trust: Trust = None,
    require_signed: RequireSigned = False,
) -> None:
    """Write a LiteLLM config that routes a policy's targets.

    \b
    Example:
      lrp gateway init policy --from litellm.yaml --out litellm.yaml
    """
    from lrp.core.files import write_atomic
    from lrp.errors import ConfigError
    from lrp.gateway.config import read_config
    from lrp.gateway.scaffold import scaffold
    from lrp.runtime.policy import Policy

    if (path := folder or policy) is None:
        raise typer.BadParameter("Name the policy.", param_hint="DIR")
    if out and out.exists() and not (base and base.exists() and out.samefile(base)):
        raise ConfigError(f"{out} exists. To add the group to it, give --from {out} too.")
    loaded = Policy.load(path, trust=trust, require_signed=require_signed, live=False)
    made = scaffold(loaded, group=group, base=base)
    for note in made.notes:
        notice(note)
    if out is None:
        print(made.text, end="")
        return
    # A config or included file that others may not read holds keys, and so does its copy.
    sources: set[Path] = set()
    if base:
        read_config(base, seen=sources)
    strictest = min(sources, key=lambda file: file.stat().st_mode & 0o044, default=None)
    write_atomic(out.resolve(), made.text, like=strictest)
    notice(f"Wrote {out}. Send requests with the model name {made.group!r}.")
