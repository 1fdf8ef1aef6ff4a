"""The floor: a contender that knows the workload, creates as jobs are submitted and deletes as a VM empties.

It follows the schedd's event log, and so needs no query. Its workers are the same as TARDIS's, but for one group each.
"""

import base64
import json
import os
import re
import subprocess
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import openstack

FLAVORS = {1: "1", 2: "2", 4: "3", 8: "4"}
MEMORY_PER_CORE = 2048
EVENT = re.compile(r"^(\d{3}) \((\d+)\.(\d+)\.")
SLOT = re.compile(r"SlotName: \S+@([\w-]+)")


class Job(NamedTuple):
    group: str
    cores: int
    memory: int


@dataclass
class Vm:
    name: str
    group: str
    cores: int
    server: Future[str] | None = None
    running: dict[tuple[int, int], Job] = field(default_factory=dict)


def run(*command: str, stdin: str = "") -> str:
    return subprocess.run(command, input=stdin, text=True, stdout=subprocess.PIPE, check=True).stdout.strip()


def left_over(vm: Vm, jobs: list[Job]) -> list[Job]:
    """The jobs that do not fit once the VM has taken what it can, in their order."""
    cores = vm.cores - sum(job.cores for job in vm.running.values())
    memory = vm.cores * MEMORY_PER_CORE - sum(job.memory for job in vm.running.values())
    left = []
    for job in jobs:
        if job.group == vm.group and job.cores <= cores and job.memory <= memory:
            cores, memory = cores - job.cores, memory - job.memory
        else:
            left.append(job)
    return left


def tightest(jobs: list[Job], name: str, most_cores: int) -> Vm | None:
    """For the first job: the flavor with the most of its size used, and of equals the largest."""

    def share(vm: Vm) -> tuple[float, int]:
        used = [sum(job.cores * MEMORY_PER_CORE + job.memory for job in some) for some in (jobs, left_over(vm, jobs))]
        return (used[0] - used[1]) / vm.cores, vm.cores

    choices = (Vm(name, jobs[0].group, cores) for cores in FLAVORS if cores <= most_cores)
    return max((vm for vm in choices if not left_over(vm, jobs[:1])), key=share, default=None)


class Oracle:
    def __init__(self) -> None:
        workload = json.loads(Path(os.environ["RACE_WORKLOAD"]).read_text())
        self.bursts = sorted(workload["bursts"], key=lambda burst: burst["at_s"])
        self.cap, self.made = workload["core_cap"], 0
        self.clusters: set[int] = set()
        self.idle: dict[tuple[int, int], Job] = {}
        self.vms: dict[str, Vm] = {}
        self.calls = ThreadPoolExecutor(16)
        self.nova = openstack.connect().compute
        self.nova.get("/limits")
        rights = (word for right in ("ADVERTISE_STARTD", "ADVERTISE_MASTER", "READ") for word in ("-authz", right))
        token = run("condor_token_create", "-identity", "oracle@workers.lab", "-lifetime", "3600", *rights)
        script = (Path(__file__).parent / "tardis" / "worker.sh").read_text()
        self.script = script.replace("@TOKEN@", token).replace("@MANAGER@", str(Path(os.environ["CONDOR_CONFIG"]).parent))

    def hear(self, event: str) -> bool:
        """Takes in one event of the log, and says whether it matters."""
        if not (head := EVENT.match(event)):
            return False
        job = int(head[2]), int(head[3])
        if head[1] == "000" and job[0] not in self.clusters:
            self.clusters.add(job[0])
            burst = self.bursts.pop(0)
            shape = Job(burst["group"], burst["cores"], burst["memory_mb"])
            self.idle |= {(job[0], proc): shape for proc in range(burst["jobs"])}
        elif head[1] == "001" and (slot := SLOT.search(event)) and job in self.idle:
            self.vms[slot[1]].running[job] = self.idle.pop(job)
        elif head[1] == "005":
            for vm in self.vms.values():
                vm.running.pop(job, None)
        else:
            return False
        return True

    def act(self) -> None:
        kinds = set(self.idle.values())
        for vm in list(self.vms.values()):
            if not vm.running and len(left_over(vm, list(kinds))) == len(kinds):
                self.calls.submit(self.delete, self.vms.pop(vm.name))
        if (room := self.cap - sum(vm.cores for vm in self.vms.values())) == 0:
            return
        jobs = sorted(self.idle.values(), key=lambda job: (job.cores, job.memory), reverse=True)
        for vm in self.vms.values():
            jobs = left_over(vm, jobs)
        while jobs and (new := tightest(jobs, f"oracle-{self.made}", room)):
            new.server = self.calls.submit(self.create, new)
            self.vms[new.name], jobs, room, self.made = new, left_over(new, jobs), room - new.cores, self.made + 1

    def create(self, vm: Vm) -> str:
        script = self.script.replace("DAEMON_LIST", f'START = TARGET.AcctGroup == "{vm.group}"\nDAEMON_LIST')
        server = {
            "name": vm.name,
            "flavorRef": FLAVORS[vm.cores],
            "imageRef": os.environ["RACE_IMAGE_ID"],
            "networks": [{"uuid": os.environ["RACE_NETWORK_ID"]}],
            "user_data": base64.b64encode(script.encode()).decode(),
        }
        # The quota may still count a server that is being deleted.
        while (reply := self.nova.post("/servers", json={"server": server})).status_code == 403:
            time.sleep(0.5)
        return str(reply.json()["server"]["id"])

    def delete(self, vm: Vm) -> None:
        assert vm.server
        self.nova.delete(f"/servers/{vm.server.result()}")
        query = f'MyType = "Query"\nTargetType = "Machine"\nRequirements = Machine == "{vm.name}.lab"\n'
        run("condor_advertise", "INVALIDATE_STARTD_ADS", "-", stdin=query)


def main() -> None:
    oracle, log, unread = Oracle(), Path(run("condor_config_val", "EVENT_LOG")), ""
    while not log.exists():
        time.sleep(0.02)
    with log.open() as events:
        while True:
            *whole, unread = (unread + events.read()).split("...\n")
            if sum(map(oracle.hear, whole)):
                oracle.act()
            time.sleep(0.02)


if __name__ == "__main__":
    main()
