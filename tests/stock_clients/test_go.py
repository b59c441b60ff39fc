"""The manual's Go program, built as $TAO_GO_EXAMPLE."""

import os
import signal
import subprocess
import time


def test_every_write_counts_once_when_a_follower_is_killed_during_a_call(followers):
    command = [os.environ["TAO_GO_EXAMPLE"], *(follower.address for follower in followers)]
    # Retries are on by default from grpc-go 1.43.
    env, karma = {"GRPC_GO_RETRY": "on"}, []
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as example:
        for line in example.stdout:
            karma.append(int(line))
            if len(karma) == 20:
                # The follower is frozen first, so that a call is waiting for it when it dies.
                followers[0].process.send_signal(signal.SIGSTOP)
                time.sleep(0.5)
                followers[0].process.kill()
    assert (example.returncode, karma) == (0, list(range(1, 501)))
