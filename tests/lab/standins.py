#!/usr/bin/python3 -IS
"""Stand-ins for PBS's and LSF's commands, written from their manuals, with the lab's Slurm running the jobs.

Each command is a link to this file. Like the real one, it refuses an option that it does not know.
"""

import getopt
import json
import math
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

COMMAND, ARGUMENTS = Path(sys.argv[0]).name, sys.argv[1:]


def slurm(*words):
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{COMMAND}: {done.stderr.strip()}")
    return done.stdout


def options(letters):
    pairs, rest = getopt.getopt(ARGUMENTS, letters)
    given = {}
    for name, value in pairs:
        given.setdefault(name[1], []).append(value)
    return {name: ":".join(values) for name, values in given.items()}, rest


def queue():
    """Each job's id, index, state, name and comment."""
    listed = slurm("squeue", "-hr", "--me", "-o", "%F|%K|%T|%j|%k")
    return [line.split("|") for line in listed.splitlines()]


def pending():
    return len(slurm("squeue", "-hr", "-t", "PD").splitlines())


def cpus():
    busy, _, _, total = slurm("sinfo", "-h", "-o", "%C").split("/")
    return int(busy), int(total)


def submit(name, indices, count, minutes, reservation, line, comment="array"):
    words = ["-J", name, "-a", indices, "-c", count, "-t", str(minutes), "--comment", comment, "-o", "/dev/null"]
    words += ["--reservation", reservation] if reservation else []
    return slurm("sbatch", "--parsable", *words, "--wrap", line).strip()


def signal(ids, *how):
    for one in ids:
        job, index = re.fullmatch(r"(\d+)(?:\[(\d+)\])?(?:\.lab)?", one).groups()
        slurm("scancel", *how, f"{job}_{index}" if index else job)


def reserve(name, start, end, users, count):
    settings = [f"ReservationName={name}", f"StartTime={start}", f"EndTime={end}", f"Users={users}", f"TRES=cpu={count}"]
    return subprocess.run(["scontrol", "create", "res", *settings], capture_output=True, check=False).returncode == 0


def reservations():
    return re.findall(r"ReservationName=(\S+)", slurm("scontrol", "-o", "show", "res"))


def qsub():
    given, (script,) = options("N:l:J:r:q:S:j:o:")
    first, last = map(int, given.get("J", "0-1").split("-"))
    if first >= last or ("J" in given and given.get("r") == "n"):
        sys.exit("qsub: cannot submit that Array Job")
    count, seconds = (re.search(rf"{name}=(\d+)", given["l"])[1] for name in ("ncpus", "walltime"))
    index = "PBS_ARRAY_INDEX=$SLURM_ARRAY_TASK_ID" if "J" in given else ""
    line = f"cd; {index} exec {given['S']} {shlex.quote(os.path.abspath(script))}"
    reservation = given.get("q", "").removeprefix("R")
    job = submit(given["N"], given.get("J", "0"), count, math.ceil(int(seconds) / 60), reservation, line, "array" if index else "plain")
    print(f"{job}{'[]' if index else ''}.lab")


def qselect():
    options("u:")
    print("".join({f"{job}{'[]' if kind == 'array' else ''}.lab\n" for job, _, _, _, kind in queue()}), end="")


def qstat():
    given, ids = options("Bfwt")
    if "B" in given:
        print(f"Server: lab\n    state_count = Transit:0 Queued:{pending()} Held:0\n    max_array_size = 15\n")
    jobs = queue()
    for one in ids:
        own = [row for row in jobs if row[0] == re.match(r"\d+", one)[0]]
        if own and "[]" in one:
            print(f"Job Id: {one}\n    Job_Name = {own[0][3]}\n    job_state = B\n")
        for _, index, state, name, _ in own:
            letter = {"PENDING": "Q", "COMPLETING": "E"}.get(state, "R")
            print(f"Job Id: {one.replace('[]', f'[{index}]')}\n    Job_Name = {name}\n    job_state = {letter}\n")


def pbsnodes():
    options("aF:")
    busy, total = cpus()
    up = {"state": "job-busy" if busy == total else "free", "resources_available": {"ncpus": total, "mem": "16gb"}}
    down = {"state": "state-unknown,down", "resources_available": {"ncpus": 2}, "resources_assigned": {}}
    print(json.dumps({"nodes": {"n1": {**up, "resources_assigned": {"ncpus": busy} if busy else {}}, "n2": down}}))


def qsig():
    given, ids = options("s:")
    signal(ids, "--full", f"--signal={given['s']}")


def pbs_rsub():
    given, _ = options("N:R:E:U:l:I:")
    start, end = (re.sub(r"(....)(..)(..)(..)(..)\.(..)", r"\1-\2-\3T\4:\5:\6", given[name]) for name in "RE")
    is_made = reserve(given["N"], start, end, given["U"], re.search(r"select=(\d+)", given["l"])[1])
    print(f"R{given['N']}.lab {'CONFIRMED' if is_made else 'DENIED'}")


def bsub():
    ARGUMENTS[:] = [{"-cwd": "-C"}.get(word, word) for word in ARGUMENTS if word != "-rn"]
    given, (script,) = options("J:n:W:R:M:q:U:C:o:")
    name, indices = re.fullmatch(r"([\w.-]+)\[([1-9]\d*-\d+)\]", given["J"]).groups()
    line = f"cd {shlex.quote(given['C'])}; LSB_JOBINDEX=$SLURM_ARRAY_TASK_ID exec {script}"
    print(f"Job <{submit(name, indices, given['n'], given['W'], given.get('U'), line)}> is submitted to default queue <normal>.")


def bjobs():
    assert ARGUMENTS == ["-noheader", "-o", "jobid jobindex stat job_name delimiter='|'"]
    jobs = queue()
    print("Cannot connect to LSF. Please wait ...")
    for job, index, state, name, _ in jobs:
        print(f"{job}|{index}|{ {'PENDING': 'PEND', 'STOPPED': 'USUSP'}.get(state, 'RUN') }|{name}[{index}]")
    if not jobs:
        print("No unfinished job found", file=sys.stderr)
        sys.exit(255)


def bhosts():
    busy, total = cpus()
    print("HOST_NAME STATUS JL/U MAX NJOBS RUN SSUSP USUSP RSV\nmaster closed_Full - 0 0 0 0 0 0\nn2 unavail - 2 0 0 0 0 0")
    print(f"n1 {'closed_Full' if busy == total else 'ok'} - {total} {busy} {busy} 0 0 0")


def brsvadd():
    given, _ = options("N:u:n:R:b:e:")
    start, end = ("{}-{}-{}T{}:{}:00".format(*given[name].split(":")) for name in "be")
    if not reserve(given["N"], start, end, given["u"].replace(" ", ","), given["n"]):
        sys.exit("brsvadd: Not enough slots available")
    print(f'Reservation "{given["N"]}" is created')


COMMANDS = {
    **{it.__name__: it for it in (qsub, qselect, qstat, pbsnodes, qsig, pbs_rsub, bsub, bjobs, bhosts, brsvadd)},
    "qdel": lambda: signal(ARGUMENTS),
    "pbs_rstat": lambda: print("".join(f"Resv ID: R{it}.lab\nReserve_Name = {it}\n\n" for it in reservations())),
    "pbs_rdel": lambda: slurm("scontrol", "delete", f"ReservationName={ARGUMENTS[0][1:]}"),
    "bkill": lambda: signal(ARGUMENTS),
    "bstop": lambda: signal(ARGUMENTS, "--full", "--signal=STOP"),
    "bresume": lambda: signal(ARGUMENTS, "--full", "--signal=CONT"),
    "bqueues": lambda: print(f"QUEUE_NAME PRIO STATUS MAX NJOBS PEND RUN\nnormal 30 Open:Active - 0 {pending()} 0"),
    "bparams": lambda: print("lsb.params configuration\n\tMAX_JOB_ARRAY_SIZE = 15"),
    "brsvs": lambda: print("".join(f"{it} user lab 0 / 4\n" for it in reservations()) or "No reservation found"),
    "brsvdel": lambda: slurm("scontrol", "delete", f"ReservationName={ARGUMENTS[0]}"),
}

if COMMAND in COMMANDS:
    COMMANDS[COMMAND]()
else:
    print(*COMMANDS)
