"""Send the shop's traffic through `lrp auto`, and tell what happens."""

import shlex
import shutil
import sys
import textwrap
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from lrp.core.files import write_atomic
from lrp.demo.auto.shop import Shop
from lrp.demo.gateway import own_environment, running, until_interrupted
from lrp.demo.upstream import MockUpstream
from lrp.errors import InputError, LrpError
from lrp.evaluate.report.html import usd, usd_interval
from lrp.gateway.launch import KEY_VARIABLE, Launch, check_port
from lrp.site import wording
from lrp.site.database import SiteDatabase
from lrp.site.folder import Site
from lrp.site.measuring import current_measurement
from lrp.site.overview import GroupStatus, SiteStatus
from lrp.site.samples import count_samples

FOLDER = "demo-auto"
_README, _MARK = "README.txt", "`lrp demo --auto` replaces this folder each time that it runs.\n"
# Grading a routed request costs more than it saves, so a sample repays learning much sooner.
_FLAGS = ("--daily-budget-usd", "20", "--sample-rate", "0.33", "--approved-content")
_BURST = 60
# Real traffic is slow beside a fit. Invented traffic must wait, or it would only pile up.
_MOST_WAITING = 50
_MOST_REQUESTS = 15_000
_STUCK_S = 300

Say = Callable[[str], None]


def play(out: Path, *, port: int, serve: bool, say: Say) -> None:
    """Run the story in a folder inside `out`. With `serve`, stay up afterwards until Ctrl-C."""
    check_port("127.0.0.1", port)
    work, shop, url = _clear(out / FOLDER), Shop(), f"http://127.0.0.1:{port}"
    environment = {k: v for k, v in own_environment().items() if not k.startswith("LRP_")}
    key, site = environment[KEY_VARIABLE], Site(work / "site")
    with (
        until_interrupted(),
        MockUpstream(shop.answer, record=False) as upstream,
        (work / "auto.log").open("wb") as log,
    ):
        flags = [*_FLAGS, "--port", str(port)]
        command = ["lrp", "auto", str(site.path), *shop.write_files(work, upstream.url), *flags]
        say(f"Starting, which takes about 20 seconds:\n  {shlex.join(command)}")
        with (
            running(Launch([sys.executable, "-m", *command], environment), url, log) as process,
            closing(SiteDatabase(site)) as database,
            shop.callers(url, key) as send,
        ):
            say(f"\nWatch it at {url}/lrp/ with the key {key}")
            _Story(shop, database, send, say).tell()
            say(f"\nAll of that was synthetic. Next: lrp status {shlex.quote(command[2])}")
            if serve:
                say(f"The page stays up at {url}/lrp/ until Ctrl-C.")
                process.wait()


class _Story:
    def __init__(
        self, shop: Shop, database: SiteDatabase, send: Callable[[int], None], say: Say
    ) -> None:
        self._shop, self._database, self._send, self._say = shop, database, send, say
        self._told, self._stage = 0, ""

    def tell(self) -> None:
        shop, say = self._shop, self._say
        cheaper = " and ".join(model for model in shop.prices if model != shop.anchor)
        say(f"\n1. The anchor, {shop.anchor}, serves. Samples are graded on {cheaper} too.")
        self._until(lambda group: group.count("promote") > 0)
        say("\n2. The policy takes more of the conversations, each time on new grades.")
        self._until(lambda group: group.progress.stage == "live")
        say("\n3. 5% stay on the anchor, and the saving is measured against them.")
        self._until(lambda group: group.balance.net_usd.low > 0)
        self._compare_bills()

        shop.worse = next(model for model, _ in shop.served.most_common() if model != shop.anchor)
        say(f"\n4. Now {shop.worse} gets much worse, with no warning and no error.")
        before = self._group().count("rollback")
        group = self._until(lambda group: group.count("rollback") > before)
        say("\n5. It learns again, from new grades.")
        before = group.count("promote")
        self._until(lambda g: g.count("promote") > before or g.progress.stage == "nothing_to_save")

    def _until(self, reached: Callable[[GroupStatus], bool]) -> GroupStatus:
        """Send traffic as fast as the learner takes it, and pass on the news."""
        sent_at, most = time.monotonic(), self._shop.served.total() + _MOST_REQUESTS
        while not reached(group := self._news()):
            if self._shop.served.total() > most or time.monotonic() - sent_at > _STUCK_S:
                log = self._database.site.path.with_name("auto.log")
                raise LrpError(f"The demo is stuck. {group.progress.waiting_for} See {log}.")
            if sum(count_samples(self._database).values()) > _MOST_WAITING:
                time.sleep(0.1)
            else:
                self._send(_BURST)
                sent_at = time.monotonic()
        return group

    def _group(self) -> GroupStatus:
        return SiteStatus.read(self._database).groups[0]

    def _news(self) -> GroupStatus:
        group = self._group()
        for change in group.history[self._told :]:
            self._note(f"{wording.action(change)}. {change.reason}")
        if (stage := group.progress.stage) != self._stage and stage not in ("ramping", "live"):
            self._note(f"{wording.STAGE_NAMES[stage]}. {group.progress.waiting_for}")
        self._told, self._stage = len(group.history), stage
        return group

    def _compare_bills(self) -> None:
        """Set the measured saving beside the true one, which only a mock can know."""
        deadline, sent = time.monotonic() + 10, self._shop.served.total()
        while True:  # the last rows are on their way to the ledger
            balance = SiteStatus.read(self._database, current_measurement(self._database)).balance
            if balance.gross.requests >= sent or time.monotonic() > deadline:
                break
            time.sleep(0.2)
        self._note(wording.headline(balance))
        if gross := balance.gross.saving_usd:
            self._note(
                f"Before the {usd(balance.learning_spend_usd)} for learning, it measures "
                f"{usd(gross.value)} ({usd_interval(gross)}). The mock's own bill says "
                f"{usd(self._shop.saved_usd)}."
            )

    def _note(self, text: str) -> None:
        count = f"   {self._shop.served.total():>6,} requests  "
        self._say(
            textwrap.fill(text, 100, initial_indent=count, subsequent_indent=" " * len(count))
        )


def _clear(work: Path) -> Path:
    """Return the folder, emptied, unless the demo did not make it."""
    mark = work / _README
    if mark.is_file() and mark.read_bytes() == _MARK.encode():
        shutil.rmtree(work)
    elif work.exists():
        raise InputError(f"{work} holds files that the demo did not make. Choose another --out.")
    write_atomic(mark, _MARK)
    return work
