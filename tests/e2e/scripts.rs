//! Policy scripts, as an admin installs and changes them.

use std::fs;

use crate::harness::*;

#[test]
fn a_script_is_checked_simulated_obeyed_reloaded_and_ignored_when_it_fails() {
    let mut world = World::new(&format!("{}{GROUPS}", local_site(SMALL, 2)), "");
    fs::create_dir(world.path("policies")).unwrap();
    let script = world.path("policies/closed.rhai");
    let write = |body: &str| {
        fs::write(&script, format!("\u{feff}fn allow(request, offer, time) {{\r\n  {body}\r\n}}")).unwrap()
    };
    fs::write(world.path("trace.swf"), "1 0 0 60 1 -1 -1 -1 -1 -1 1 1 1 -1 1 1 -1 -1\n").unwrap();
    let simulate = format!("simulate {} --map other=juno", world.path("trace.swf").display());

    write("offer.site != \"here\"");
    assert_says(&world.cli(ROOT, "check", 0), &["closed.rhai"]);
    assert_says(&world.cli(ROOT, &simulate, 0), &["never ran: the policy script closed.rhai"]);
    world.serve();
    world.submit(ALICE, "queue");
    world.wait_for_reasons(&[("script", 1)]);

    write("ofer.site != \"here\"");
    for command in ["check", "reload"] {
        assert_says(&world.cli(ROOT, command, 1), &["closed.rhai:2: Undefined variable: ofer"]);
    }
    write("offer.name != \"here\"");
    assert_says(&world.cli(ROOT, &simulate, 0), &["closed.rhai:2: in `allow`: Property not found: name"]);
    world.cli(ROOT, "reload", 0);
    world.completed(1);
    assert_says(&world.cli(ROOT, "status", 0), &["a policy script fails, and is ignored: closed.rhai:2"]);
}
