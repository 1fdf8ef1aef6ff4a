//! Requests that come after others.

use super::*;

fn filing(after: &[(&FiledId, bool)]) -> Filing {
    let after = after.iter().map(|&(id, needs_success)| Dependency { id: id.clone(), needs_success }).collect();
    Filing { after, ..cpus("juno", 1, minutes(10)) }
}

fn file(scene: &mut Scene, after: &[(&FiledId, bool)]) -> FiledId {
    scene.file(filing(after))
}

#[test]
fn a_chain_runs_in_turn_on_one_worker_through_a_restart_and_waiting_does_not_expire_it() {
    let mut scene = Scene::new("max_request_duration = '10m'\nidle_grace = '30s'");
    let first = file(&mut scene, &[]);
    let second = file(&mut scene, &[(&first, true)]);
    let third = file(&mut scene, &[(&first, true), (&second, true)]);
    scene.run(minutes(5));
    assert_eq!((scene.vms(), scene.reasons()), (1, vec![("after".into(), 2)]));
    scene.crash();
    scene.run(minutes(20));
    let states = [&first, &second, &third].map(|id| scene.request(id).state);
    assert_eq!(states, [RequestState::Expired, RequestState::Expired, RequestState::Filled]);
    assert!(scene.request(&third).request.started >= scene.request(&second).until);
    assert_eq!(scene.count(CREATE), 1);
}

#[test]
fn a_failure_cancels_all_that_needed_a_success_and_says_why() {
    let mut scene = Scene::new("");
    let first = file(&mut scene, &[]);
    let second = file(&mut scene, &[(&first, true)]);
    let third = file(&mut scene, &[(&second, true)]);
    let anyway = file(&mut scene, &[(&third, false)]);
    scene.ask(Order::Cancel(first.clone()));
    scene.run(minutes(2));
    let states = [&second, &third, &anyway].map(|id| scene.request(id).state);
    assert_eq!(states, [RequestState::Cancelled, RequestState::Cancelled, RequestState::Filled]);
    let why = scene.leader().unwrap().why_request(&third).unwrap().lines.concat();
    assert!(why.ends_with(&format!("as request {second} has not succeeded")), "{why}");

    for (earlier, words) in [(first, "has not succeeded"), ("r-none".into(), "there is no request")] {
        let refusal = scene.try_to_file(filing(&[(&earlier, true)]), Role::Manager).unwrap_err();
        assert!(refusal.to_string().contains(words), "{refusal}");
    }
}
