"""Two hosts on this machine: namespaces with names of their own, joined by a virtual cable."""

import shutil
import subprocess

import pytest
from ranks import MPIRUN

ADDRESSES = {"first": "192.0.2.1", "second": "192.0.2.2"}  # they exist only inside the namespaces


class Hosts:
    def __init__(self, folder):
        self.agent = folder / "agent"
        self.holders = {}

    def __enter__(self):
        for tool in ("unshare", "nsenter", "ip"):
            assert shutil.which(tool), f"{tool} is missing: install util-linux and iproute2"
        try:
            self.connect()
        except (OSError, subprocess.CalledProcessError) as error:
            self.__exit__()
            pytest.skip(f"network namespaces cannot be made here: {error}")
        return self

    def __exit__(self, *_):
        for holder in self.holders.values():
            holder.communicate()

    def connect(self):
        # In a user namespace, so that it needs no root. A holder lives until its input closes.
        for name in ADDRESSES:
            way_in = self.inside("first") if self.holders else []
            rights = [] if self.holders else ["--user", "--map-root-user"]
            words = [
                *way_in,
                "unshare",
                *rights,
                "--net",
                "--uts",
                "sh",
                "-c",
                f"hostname {name} && echo && cat",
            ]
            self.holders[name] = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            if not self.holders[name].stdout.readline():
                raise OSError("unshare failed")
        self.ip("first", f"link add name cable type veth peer name cable netns {self.holders['second'].pid}")
        for name, address in ADDRESSES.items():
            for words in (f"address add {address}/24 dev cable", "link set cable up", "link set lo up"):
                self.ip(name, words)
        # It stands in for ssh.
        self.agent.write_text(f'#!/bin/sh\nshift\nexec {" ".join(self.inside("second"))} sh -c "$*"\n')
        self.agent.chmod(0o755)

    def inside(self, name):
        """The second is entered from the first, whose user namespace it shares."""
        rights = ["--user", "--preserve-credentials"] if name == "first" else []
        return ["nsenter", "--target", str(self.holders[name].pid), "--net", "--uts", *rights]

    def ip(self, name, words):
        way_in = self.inside("first") + (self.inside(name) if name != "first" else [])
        subprocess.run([*way_in, "ip", *words.split()], check=True)

    def set_link(self, state):
        self.ip("second", f"link set cable {state}")

    def mpirun(self):
        """A rank on each, with nothing between them but TCP."""
        options = ["--mca", "plm_rsh_agent", self.agent, "--mca", "btl", "self,tcp"]
        return [*self.inside("first"), *MPIRUN, *options, "--host", ",".join(ADDRESSES.values()), "-n", "2"]
