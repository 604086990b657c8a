"""The first stage: it describes the machine, and holds each kernel to the CPU's."""

import json
from typing import Any

from machine import GIB, NOT_ENOUGH, Machine, run_for_json, warnings_in
from results import table
from runner import Failed, Report

# The doctor also shows variables and the hub's cache, which stay on their machine.
PUBLIC_SURROUNDINGS = ["linux", "processor", "board", "jetpack", "driver", "memory", "disk"]


def describe_gpu(gpu: dict[str, Any]) -> str:
    shared = ", shared with the host" if gpu["integrated"] else ""
    memory = f"{gpu['available_bytes'] / GIB:.1f} of {gpu['total_bytes'] / GIB:.1f} GiB available{shared}"
    return f"{gpu['name']}, {gpu['architecture']}, {memory}"


def describe_machine(diagnosis: dict[str, Any]) -> str:
    around = diagnosis["surroundings"]
    rows = [["burnish", f"{diagnosis['version']}, built by {diagnosis['compiler']}"]]
    rows += [["system", diagnosis["system"]], ["cpu", diagnosis["cpu"]["backend"]]]
    rows += [[name, around[name]] for name in PUBLIC_SURROUNDINGS if name in around]
    rows += [[f"cuda {name}", str(value)] for name, value in diagnosis["cuda"].items() if value]
    rows += [["gpu", describe_gpu(gpu)] for gpu in diagnosis["gpus"]]
    return table(["Machine", ""], rows)


def describe_checks(precisions: dict[str, Any]) -> str:
    cells: dict[str, dict[str, str]] = {}
    for precision, tested in precisions.items():
        if tested["fault"]:
            cells.setdefault("fault", {})[precision] = " ".join(tested["fault"].split())
        for check in tested["checks"]:
            error = "not finite" if check["error"] is None else f"{check['error']:.1e}"
            cells.setdefault(check["operation"], {})[precision] = error + (
                "" if check["passed"] else " FAILED"
            )
    rows = ([operation, *(row.get(name, "") for name in precisions)] for operation, row in cells.items())
    return table(["Largest error, against the CPU", *precisions], rows)


def doctor(machine: Machine, report: Report) -> str:
    command = [machine.program(), "doctor", "--json"]
    status, diagnosis, complaints = run_for_json([*command, f"device={machine.device}"])
    if status == NOT_ENOUGH:  # it printed nothing, but the machine is still worth describing
        diagnosis = run_for_json(command)[1] | {"refused": True}
    machine.diagnosis_file.write_text(json.dumps(diagnosis))
    if "version" in diagnosis:
        report.add(describe_machine(diagnosis))
    if precisions := machine.gpu().get("precisions"):
        report.add(describe_checks(precisions))
    for warning in warnings_in(complaints):
        report.add(warning)
    if status != 0:
        raise Failed(complaints.rpartition("\n")[2] or f"status {status}")
    if machine.rehearsal:
        return "the CPU: " + ", ".join(level["level"] for level in diagnosis["cpu"]["simd"])
    return f"{machine.gpu()['name']}: {', '.join(machine.gpu()['precisions'])}"
