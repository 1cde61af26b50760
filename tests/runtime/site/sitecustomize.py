"""An embedding that fails or hangs on cue. Python loads this into the servers under test."""

import time

FAIL, HANG = "make-it-fail", "make-it-hang"


def break_on_cue(set_attribute=setattr):
    from lrp.features.builder import Featurizer

    start, complete = Featurizer.__init__, Featurizer.complete

    def start_slow(self, *args, **kwargs):
        start(self, *args, **kwargs)
        self.fast = False

    def complete_or_not(self, request, *args):
        if FAIL in request.task:
            raise RuntimeError(request.task)
        if HANG in request.task:
            time.sleep(6)
        return complete(self, request, *args)

    set_attribute(Featurizer, "__init__", start_slow)
    set_attribute(Featurizer, "complete", complete_or_not)


if __name__ == "sitecustomize":
    break_on_cue()
