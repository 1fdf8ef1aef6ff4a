// Takes back the dearest workers first, but one that would lose over an hour on each CPU last.
fn victim(worker, time) {
    if worker.lost_core_hours > worker.cpus { -1 } else { worker.price / worker.cpus }
}
