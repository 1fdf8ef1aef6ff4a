//! RSL and GT4's XML, against Globus's own parser and on a real cluster.

use std::{fs, process::Command};

use updraft::jobfile::rsl;

use crate::harness::*;

/// What Globus makes of each, if anything.
fn globus(texts: &[String]) -> Vec<Option<String>> {
    serde_json::from_str(&succeed(
        Command::new("python3").arg(lab_file("rsl_oracle.py")),
        &serde_json::to_string(texts).unwrap(),
    ))
    .unwrap()
}

/// Whether `globusrun -parse` reads each. It wants a certificate even for that.
fn globusrun(texts: &[String]) -> Vec<bool> {
    let directory = tempfile::tempdir().unwrap();
    proxy::make_certificates(directory.path());
    let reads = |text: &String| {
        let mut command = Command::new("globusrun");
        command.current_dir(&directory).args(["-parse", text]);
        command.envs([("X509_USER_CERT", "lab.pem"), ("X509_USER_KEY", "lab.key"), ("X509_CERT_DIR", ".")]);
        !all_text(&attempt(&mut command, "")).contains("cannot parse RSL")
    };
    texts.iter().map(reads).collect()
}

fn values(random: &mut fastrand::Rng, depth: u32) -> String {
    let literals =
        ["a", "/b+c", "1.5", "é", "x&y|z", "\"q \"\"r\"", "'s''\n'", "^!t!!u!", "\"\"", "(* c *)", " ", " ", "#", "\t"];
    let parts = (0..random.usize(1..5)).map(|_| match random.u32(..10) {
        0 if depth < 3 => format!("({})", values(random, depth + 1)),
        1 | 2 if depth < 3 => format!("$({})", values(random, depth + 1)),
        _ => literals[random.usize(..literals.len())].into(),
    });
    parts.collect()
}

fn request(random: &mut fastrand::Rng, depth: u32) -> String {
    if depth > 0 && random.u32(..4) > 0 || depth > 2 {
        return format!("name{} {}", ["=", " = ", "!=", "<", ">=", "<=", ">"][random.usize(..7)], values(random, 0));
    }
    let operator = ["&", "|", "+"][random.usize(..3)];
    (0..random.usize(1..3)).fold(operator.into(), |all, _| format!("{all} ({})", request(random, depth + 1)))
}

#[test]
fn the_parser_agrees_with_globuss_own_on_generated_and_damaged_requests() {
    let mut random = fastrand::Rng::with_seed(1);
    let texts = Vec::from_iter((0..20_000).map(|case| {
        let mut chars = Vec::from_iter(request(&mut random, 0).chars());
        let place = random.usize(..chars.len());
        match case % 3 {
            0 => chars[place] = random.choice("()&|+=<>!\"'^#$*?~ a".chars().collect::<Vec<_>>()).unwrap(),
            1 => _ = chars.remove(place),
            _ => {}
        }
        String::from_iter(chars) + "\n"
    }));
    let ours = Vec::from_iter(texts.iter().map(|text| rsl::parse(text)));
    let written =
        Vec::from_iter(ours.iter().map(|it| it.as_ref().map_or(String::new(), |request| format!("{request}\n"))));
    for (((text, ours), theirs), rewritten) in texts.iter().zip(&ours).zip(globus(&texts)).zip(globus(&written)) {
        // Globus takes a character that it does not know, or a quote that does not end, for the end of the text.
        let is_cut_off = |error: &anyhow::Error| {
            [
                "the end, not `*",
                "the end, not `?",
                "the end, not `~",
                "the end, not `!",
                "the end, not `\"",
                "the end, not `'",
                "the end, not `^",
                "that ends",
            ]
            .iter()
            .any(|words| error.to_string().contains(words))
        };
        assert!(theirs == rewritten || ours.as_ref().is_err_and(is_cut_off), "{text:?}: {theirs:?} against {ours:?}");
    }
    assert_eq!(globusrun(&texts[..300]), Vec::from_iter(globus(&texts[..300]).iter().map(Option::is_some)));
    assert!((4000..16_000).contains(&ours.iter().flatten().count()));
}

#[test]
fn rsl_and_xml_run_on_a_cluster_as_they_are_or_converted_and_are_refused_if_they_would_do_less() {
    let mut world = World::for_clusters();
    world.serve_sites(&world.cluster("slurm", 4));
    let own = world.path("home").join(ALICE);
    let text = "+(&(label=first)(executable=/bin/sh)(stdin=$(GLOBUSRUN_GASS_URL)lines)(arguments=-s $(HOME))(count=2)(stdout=out)(queue=long))\n\
                (&(executable=/bin/cat)(arguments=first/1/out first/2/out)(inputs_from=first)(max_wall_time=5))";
    fs::write(own.join("lines"), "echo $UPDRAFT_TASK_ID $1").unwrap();
    fs::write(own.join("job.rsl"), text).unwrap();
    let convert = |from: &str, to: &str| {
        let output = attempt(&mut world.updraft_as(ALICE, &["job", "convert", from, "--to", to]), "");
        fs::write(own.join(format!("job.{to}")), &output.stdout).unwrap();
        String::from_utf8(output.stderr).unwrap()
    };
    assert_says(
        &convert("job.rsl", "xml"),
        &["no equivalent: `queue`", "`inputs_from`, which is written as an extension"],
    );
    assert_eq!(convert("job.xml", "toml"), "");
    let submitted = ["rsl", "xml", "toml"].map(|format| world.try_job(&format!("job.{format}"), &[]));
    for output in submitted {
        let jobs: Vec<updraft::model::JobStatus> = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(
            world.succeeded_job(&jobs[1].id),
            format!("1 {0}\n2 {0}\n", world.path("home").join(world.account()).display())
        );
    }
    fs::write(own.join("mpi.rsl"), "&(executable=a)(job_type=mpi)").unwrap();
    assert_says(&all_text(&world.try_job("mpi.rsl", &[])), &["no equivalent: `job_type = mpi`", "would not do what"]);
}
