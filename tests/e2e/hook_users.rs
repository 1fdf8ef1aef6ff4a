//! What users can and cannot do under the hook, with no broker running.

use std::{fs, process::Stdio};

use crate::harness::*;

const POLICY: &str = "[group.juno]\nmembers = ['updraft-alice']\nruns_on = ['juno', 'shared']\nmachines = ['j?']\n\
                      [group.dyw]\nmembers = ['updraft-alice', '@updraft-dyw']\nruns_on = ['lhaaso']\n\
                      [group.lhaaso]\nmachines = ['L*.lab']\n[group.shared]\nmachines = ['s[0-9]']\n";
const STAMP: &str = "UpdraftGroup UpdraftAllowed";
const FORGED: &str = "+UpdraftAllowed = \"lhaaso\"\n+UpdraftGroup = \"lhaaso\"\n+AccountingGroup = \"lhaaso.updraft-bob\"\n\
                      +User = \"updraft-bob@lab\"";

#[test]
fn whatever_a_submit_file_forges_is_overwritten() {
    let world = World::new(POLICY, "");
    let timed = "time() > 0 ? \"juno.updraft-alice\" : \"lhaaso.updraft-bob\"";
    let expressions = format!(
        "+UpdraftAllowed = strcat(\"juno,\", X)\n+X = \"shared\"\n+UpdraftGroup = X\n+AccountingGroup = {timed}\nqueue"
    );
    let per_item = "+UpdraftAllowed = \"$(item)\"\n+UpdraftGroup = \"$(item)\"\n+AccountingGroup = \"$(item).x\"\nqueue item in (juno, lhaaso)";
    let cases: [(&[&str], String, usize); 7] = [
        (&[], format!("{FORGED}\nqueue"), 1),
        (&[], "accounting_group_user = updraft-bob\nqueue".into(), 1),
        (&[], "accounting_group = JUNO\naccounting_group_user = updraft-bob\nqueue".into(), 1),
        (&[], expressions, 1),
        (&[], per_item.into(), 2),
        (&[], format!("max_materialize = 5\n{per_item}"), 2),
        (&["-spool"], format!("{FORGED}\nqueue"), 1),
    ];
    let shown = "unparse(UpdraftGroup) unparse(UpdraftAllowed) unparse(AccountingGroup) User";
    let expected = r#""juno" "juno,shared" "juno.updraft-alice" updraft-alice@lab"#;
    for (options, lines, count) in cases {
        let cluster = world.try_submit(ALICE, options, &lines).unwrap();
        let jobs = wait_for("its jobs", || Some(world.jobs(&cluster, shown)).filter(|jobs| jobs.len() == count));
        assert_eq!(jobs, vec![expected; count], "{lines}");
    }

    let home = world.path("home").join(ALICE);
    fs::write(home.join("node.sub"), description(&format!("{FORGED}\nqueue"))).unwrap();
    fs::write(home.join("one.dag"), "JOB A node.sub\n").unwrap();
    succeed(world.as_user(ALICE, "condor_submit_dag").arg("one.dag"), "");
    let query =
        [&["-allusers", "-constraint", "DAGNodeName == \"A\"", "-af"], &shown.split(' ').collect::<Vec<_>>()[..]]
            .concat();
    let node = wait_for("the node", || Some(world.condor("condor_q", &query)).filter(|rows| !rows.is_empty()));
    assert_eq!(node.trim(), expected);
    assert_says(&world.hook("cm", "verify", 0), &["0 gaps"]);
}

#[test]
fn another_group_is_refused_with_the_users_own_and_a_stamp_cannot_be_edited() {
    let world = World::new(POLICY, "");
    let refused = [
        (ALICE, "accounting_group = lhaaso", "updraft-alice may submit for: juno,dyw"),
        (ALICE, "accounting_group = juno.sub", "may submit for: juno,dyw"),
        (BOB, "accounting_group = juno", "updraft-bob may submit for: dyw"),
        (CAROL, FORGED, "updraft-carol may submit for: no group"),
        (ALICE, "+AcctGroup = error", "may submit for"),
        (ALICE, "+AcctGroup = 5", "may submit for"),
        (CAROL, "+Owner = \"updraft-alice\"", "ERROR"),
    ];
    for (user, lines, expected) in refused {
        assert_says(&world.try_submit(user, &[], &format!("{lines}\nqueue")).unwrap_err(), &[expected]);
    }

    let circular = "+AcctGroup = AcctGroup + 1\n+UpdraftGroup = \"lhaaso\"\nqueue";
    // A circle is undefined to HTCondor 25, and an error to 23.9.
    match world.try_submit(ALICE, &[], circular) {
        Ok(cluster) => assert_eq!(world.jobs(&cluster, STAMP), ["juno juno,shared"]),
        Err(refusal) => assert_says(&refusal, &["may submit for: juno,dyw"]),
    }

    let cluster = world.try_submit(ALICE, &[], "queue 2").unwrap();
    assert_eq!(world.jobs(&cluster, "AccountingGroup")[0], "undefined", "its fair share is as it was");
    for which in [format!("{cluster}.0"), cluster.clone(), format!("{cluster}.-1")] {
        for attribute in ["UpdraftAllowed", "updraftALLOWED", "UpdraftGroup", "AccountingGroup", "acctgroup"] {
            let edit = attempt(world.as_user(ALICE, "condor_qedit").args([&which, attribute, "\"lhaaso\""]), "");
            assert!(!edit.status.success(), "{which} {attribute}: {}", all_text(&edit));
        }
    }
    succeed(world.as_user(ALICE, "condor_qedit").args([&cluster, "JobLeaseDuration", "60"]), "");
    assert_eq!(world.jobs(&cluster, STAMP), ["juno juno,shared"; 2]);

    // The schedd stops the factory at the item that it may not make, and tells only its log.
    let factory = "max_materialize = 5\naccounting_group = $(item)\nqueue item in (juno, lhaaso)";
    let cluster = world.try_submit(ALICE, &[], factory).unwrap();
    let log = || fs::read_to_string(world.path("cm/log/SchedLog")).unwrap();
    wait_until("the item to be tried", || log().contains(&format!("job_transforms for {cluster}.1:")));
    assert!(world.jobs(&cluster, STAMP).iter().all(|stamp| stamp == "juno juno,shared"));
}

#[test]
fn each_job_runs_only_on_the_machines_that_its_group_may_use() {
    let world = World::new(POLICY, "");
    let hook = format!("ALLOW_WRITE = *\ninclude : {}", world.path("hook/machine.conf").display());
    ["j1", "l1", "s1"].into_iter().for_each(|name| world.machine(name, 4, &hook));

    let on = |user, lines: &str, host: &str| {
        world.try_submit(user, &[], &format!("{lines}\nrequirements = Machine == \"{host}.lab\"\nqueue")).unwrap()
    };
    let forbidden =
        [on(ALICE, FORGED, "l1"), on(ALICE, "accounting_group = dyw", "j1"), on(BOB, "", "j1"), on(BOB, "", "s1")];
    on(ALICE, "", "j1");
    on(ALICE, "nice_user = true", "s1");
    on(ALICE, "accounting_group = dyw", "l1");
    on(BOB, "max_materialize = 1", "l1");
    let mut ran = world.completed(4);
    ran.sort();
    assert_eq!(ran, [("dyw", "l1"), ("dyw", "l1"), ("juno", "j1"), ("juno", "s1")].map(|(a, b)| (a.into(), b.into())));
    assert_says(&world.condor("condor_history", &["-af", "AccountingGroup"]), &["nice-user.updraft-alice"]);

    // Whoever may write to a startd can change what it advertises.
    fs::write(world.path("own.ad"), "UpdraftResourceGroup = \"juno\"\nStart = true\nRequirements = true\n").unwrap();
    let mut update = world.as_user(ALICE, "condor_update_machine_ad");
    succeed(update.env("CONDOR_CONFIG", world.path("l1/condor_config")).arg(world.path("own.ad")), "");
    wait_until("the forged ad", || {
        all_text(&attempt(&mut world.updraft(&["hook", "verify"]), "")).contains("not advertising that group: l1.lab")
    });
    forbidden.iter().for_each(|cluster| world.wait_until_passed_over(cluster));
}

#[test]
fn a_stamp_that_is_changed_behind_the_protection_opens_no_machine() {
    let world = World::new(&POLICY.replace("'@updraft-dyw'", "'updraft-bob@lab'"), "");
    let forgeries = ["UpdraftAllowed=\"juno\"", "UpdraftAllowed=TARGET.Cpus > 0 ? \"juno\" : \"lhaaso\""];
    // Root stands in for an import or a transform on eviction, which HTCondor does not check either.
    let forged = forgeries.map(|stamp| {
        let cluster = world.try_submit(BOB, &[], "queue").unwrap();
        world.condor("condor_qedit", &[&cluster, stamp, "UpdraftGroup=\"juno\""]);
        cluster
    });
    world.machine("j1", 1, &format!("include : {}", world.path("hook/machine.conf").display()));
    world.submit(ALICE, "queue 3");
    world.completed(3);
    forged.iter().for_each(|cluster| world.wait_until_passed_over(cluster));
    assert_says(&world.hook("cm", "restamp", 0), &["does not give: updraft-bob", "restamped 2 jobs"]);
}

#[test]
fn dags_and_spooled_interactive_and_local_jobs_run_as_before() {
    let world = World::new(POLICY, "");
    world.machine("l1", 4, &format!("include : {}", world.path("hook/worker-lhaaso.conf").display()));
    let home = world.path("home").join(ALICE);
    fs::write(home.join("node.sub"), description("queue")).unwrap();
    fs::write(home.join("two.dag"), "JOB A node.sub\nJOB B node.sub\nPARENT A CHILD B\n").unwrap();
    succeed(world.as_user(ALICE, "condor_submit_dag").args(["-append", "accounting_group = dyw", "two.dag"]), "");
    let spooled = world.try_submit(BOB, &["-spool"], "queue").unwrap();
    world.try_submit(BOB, &[], "universe = local\nshould_transfer_files = no\nqueue").unwrap();
    let mut shell = world.as_user(BOB, "condor_submit");
    let mut shell = shell
        .args(["-interactive", "request_memory=100"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();

    wait_until("the interactive job to start", || {
        let matched =
            ["-constraint", "InteractiveJob && (RemoteHost ?: LastRemoteHost) =!= undefined", "-af", "UpdraftGroup"];
        world.condor("condor_q", &[&["-allusers"], &matched[..]].concat()) + &*world.condor("condor_history", &matched)
            == "dyw\n"
    });
    shell.kill().unwrap();
    shell.wait().unwrap();
    wait_until("the spooled job", || world.jobs(&spooled, "JobStatus") == ["4"]);
    wait_until("the DAG, its nodes and the local job", || {
        let done = "JobStatus == 4 && ExitCode == 0 && InteractiveJob =!= true && UpdraftGroup == \"dyw\"";
        let mut universes: Vec<_> = world
            .condor("condor_history", &["-constraint", done, "-af", "JobUniverse"])
            .lines()
            .map(str::to_owned)
            .collect();
        universes.sort();
        universes == ["12", "5", "5", "7"]
    });
}

#[test]
fn members_by_domain_and_primary_group_and_a_fallback_for_the_rest() {
    let policy = format!(
        "[hook]\nfallback_group = 'rest'\n[group.own]\nmembers = ['@{CAROL}', '{ALICE}@lab']\n\
         [group.far]\nmembers = ['{CAROL}@Far.org', '{BOB}@far.org']\n[group.rest]\n"
    );
    let world = World::new(&policy, "ALLOW_WRITE = *");
    let group = |user, lines: &str| {
        world.try_submit(user, &[], &format!("{lines}\nqueue")).map(|id| world.jobs(&id, "UpdraftGroup").concat())
    };
    assert_eq!([ALICE, BOB, CAROL].map(|user| group(user, "").unwrap()), ["own", "rest", "own"]);
    assert_says(
        &group(BOB, "accounting_group = far\n+User = \"updraft-bob@far.org\"").unwrap_err(),
        &["may submit for: rest"],
    );

    let tokens = world.path("home").join(CAROL).join("tokens");
    fs::create_dir(&tokens).unwrap();
    fs::write(tokens.join("far"), world.condor("condor_token_create", &["-identity", &format!("{CAROL}@far.org")]))
        .unwrap();
    succeed(world.command("chown").args(["-R", CAROL]).arg(&tokens), "");
    succeed(world.command("chmod").args(["-R", "go="]).arg(&tokens), "");
    let mut remote = world.as_user(CAROL, "condor_submit");
    remote.env("_CONDOR_SEC_TOKEN_DIRECTORY", tokens).env("_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS", "IDTOKENS");
    succeed(remote.args(["-spool", "-"]), &description("accounting_group = far\nqueue"));
    assert_says(&world.jobs("-all", "User UpdraftGroup").join("\n"), &["updraft-carol@far.org far"]);
    world.hook("cm", "verify", 0);

    let explained = world.hook("cm", &format!("explain {CAROL}@far.org"), 0);
    assert_says(
        &explained,
        &[
            "for own, through the unix group updraft-carol\n  by default",
            "for far, as its members list updraft-carol@far.org",
        ],
    );
    assert_says(&world.hook("cm", &format!("explain {BOB}"), 0), &["for rest, the fallback_group"]);
}

#[test]
fn a_sites_accounting_groups_and_routing_keep_their_names() {
    let policy = format!(
        "[hook]\naccounting_groups = ['group_short']\n[group.atlas]\nmembers = ['{ALICE}']\naccounting_groups = ['group_atlas']\n\
         [group.cms]\nmembers = ['{ALICE}', '{BOB}']\naccounting_groups = ['group_cms']\n\
         [group.top]\naccounting_groups = ['group_cms.top']\n"
    );
    let routing = "JOB_TRANSFORM_NAMES = Route\nJOB_TRANSFORM_Route @=end\nREQUIREMENTS Routed\n\
                   SET AccountingGroup strcat(\"group_cms.routed.\", Owner)\n@end\n";
    let world = World::new(&policy, routing);
    let cases = [
        ("accounting_group = group_CMS.prod\naccounting_group_user = pilot", "cms group_CMS.prod.pilot"),
        ("+AccountingGroup = \"group_cms.old\"", "cms group_cms.old"),
        ("+Routed = true", "cms group_cms.routed.updraft-alice"),
        ("accounting_group = group_short", "atlas group_short.updraft-alice"),
        ("accounting_group = cms", "cms cms.updraft-alice"),
        ("+AccountingGroup = \"group_cms.top.x\"", "atlas atlas.updraft-alice"),
        ("accounting_group = atlas\n+AccountingGroup = \"group_cms.x\"", "atlas atlas.updraft-alice"),
    ];
    for (lines, expected) in cases {
        let cluster = world.try_submit(ALICE, &[], &format!("{lines}\nqueue")).unwrap();
        assert_eq!(world.jobs(&cluster, "UpdraftGroup AccountingGroup"), [expected], "{lines}");
    }
    for name in ["group_atlas", "group_cms.top.x", "group_cmsx"] {
        assert_says(
            &world.try_submit(BOB, &[], &format!("accounting_group = {name}\nqueue")).unwrap_err(),
            &["may submit for: cms"],
        );
    }
    assert_eq!(world.hook("cm", "verify", 0), "1 schedd and 0 machines checked at stage enforce: 0 gaps\n");
}

#[test]
fn odd_names_from_the_directory_stay_plain_text() {
    let names = ["/./", "a b", "zoë", r"DOM\user", "q\"uote", "$(X)", "#x"];
    let mut world =
        World::without_pool(&format!("[group.odd]\nmembers = ['@Domain Users']\n[group.juno]\nmembers = ['{ALICE}']"));
    fs::create_dir(world.path("bin")).unwrap();
    fs::write(world.path("entry"), format!("domain users:x:9:{}\n", names.join(","))).unwrap();
    let script = format!("#!/bin/sh\n[ \"$1\" = passwd ] || cat {}\n", world.path("entry").display());
    succeed(world.command("install").arg("/dev/stdin").arg(world.path("bin/getent")), &script);
    world.environment.push(("PATH".into(), format!("{}:{}", world.path("bin").display(), lab_variable("PATH"))));
    world.start_pool("");
    world.hook("cm", "install --yes", 0);

    assert!(world.try_submit(BOB, &[], "queue").is_err());
    for name in names {
        let line = format!("+Who = \"{}\"\nqueue", name.replace('"', "\\\"").replace('$', "$(DOLLAR)"));
        let cluster = world.try_submit(ALICE, &[], &line).unwrap();
        let is_member = format!("ClusterId == {cluster} && userMap(\"Updraft\", Who) == \"odd\"");
        assert_eq!(
            world.condor("condor_q", &["-allusers", "-constraint", &is_member, "-af", "UpdraftGroup"]),
            "juno\n",
            "{name}"
        );
    }
}
