use proptest::prelude::*;

use super::*;

fn jobs(text: &str) -> Vec<NewJob> {
    read(text.into()).unwrap_or_else(|error| panic!("{error:#} in\n{text}")).0
}

fn error(text: &str) -> String {
    format!("{:#}", read(text.into()).unwrap_err())
}

const OWN: &str = r#"
[job.z]
group = "juno"
command = ["/bin/echo", "a b", "<&>\"", ""]
environment = { A = "1 2" }
cpus = 4
memory = "2048MiB"
time = "90m"
inputs = ["data/in.txt", "gfarm:/juno/x"]
start = "2027-03-01T08:00:00Z"
on = { hpc = 4 }
[job.a]
command = ["merge"]
array = "1-3"
after = ["z"]
datasets = ["juno:run7"]
reservation = "r-1"
"#;
const RSL: &str = r#"(* two jobs *) +( &(Executable = $(BIN)/echo)(rsl_substitution = (BIN /bin))
    (arguments = 'a b' ^!<&>"! "") (environment = (A 1 # " 2")) (count=4)(jobType=single)(max_memory=2048)(MaxTime=90)
    (file_stage_in = ($(GLOBUSRUN_GASS_URL)data/in.txt in.txt) (gfarm:/juno/x ./x))
    (label=z)(group=$(GROUP juno))(start=2027-03-01T08:00:00Z)(on=(hpc 4)) )
  ( &(executable=merge)(count=3)(name=a)(after=z)(datasets=juno:run7)(reservation=r-1) )
"#;
const XML: &str = r#"<?xml version="1.0"?>
<multiJob xmlns="http://www.globus.org/namespaces/2004/10/gram/job/description"><executable>merge</executable>
  <job><executable> /bin/echo </executable><argument>a b</argument><argument><![CDATA[<&]]>&gt;"</argument><argument/>
    <environment><name>A</name><value>1 2</value></environment>
    <count>4</count><maxWallTime>90</maxWallTime><maxMemory>2048</maxMemory><jobType>single</jobType>
    <fileStageIn><transfer><sourceUrl>data/in.txt</sourceUrl><destinationUrl>in.txt</destinationUrl></transfer>
      <transfer><sourceUrl>gfarm:/juno/x</sourceUrl><destinationUrl>x</destinationUrl></transfer></fileStageIn>
    <extensions><name>z</name><group>juno</group><start>2027-03-01T08:00:00Z</start><on><site>hpc</site><cpus>4</cpus></on></extensions>
  </job>
  <job><count>3</count><extensions><name>a</name><after>z</after><datasets>juno:run7</datasets><reservation>r-1</reservation></extensions></job>
</multiJob>
"#;

#[test]
fn the_three_formats_say_the_same_also_when_saved_on_windows_or_converted() {
    let expected = jobs(OWN);
    assert_eq!(Vec::from_iter(expected.iter().flat_map(|job| job.name.as_deref())), ["z", "a"]);
    for text in [OWN, &OWN.replace("\"2027-03-01T08:00:00Z\"", "2027-03-01 08:00:00Z"), RSL, XML] {
        assert_eq!(read(format!("\u{feff}{}", text.replace('\n', "\r\n")).into()).unwrap(), (expected.clone(), vec![]));
    }
    for format in [Format::Rsl, Format::Xml, Format::Toml] {
        let (text, losses) = write(&expected, format).unwrap();
        assert_eq!(
            (jobs(&text), losses.iter().any(|loss| loss.what.contains("`after`"))),
            (expected.clone(), format != Format::Toml)
        );
    }
}

#[test]
fn a_directory_redirections_and_the_home_become_a_script() {
    let job = jobs(
        "&(executable=$(HOME)/fit)(arguments='$x')(directory=run)(stdin=in)(stdout=out)(environment=(P $(HOME)#':/a'))",
    )
    .remove(0);
    assert_eq!(job.script.unwrap(), "export P=\"$HOME\":/a\ncd\ncd -- run\nexec \"$HOME\"/fit '$x' <in >>out\n");
    let job = jobs("<job><executable>fit</executable><stdout>log</stdout><stderr>${GLOBUS_USER_HOME}/e</stderr></job>")
        .remove(0);
    assert_eq!((job.script.unwrap(), job.outputs), ("exec fit >>log 2>>\"$HOME\"/e\n".into(), vec!["log".into()]));
}

#[test]
fn a_job_does_what_it_would_under_gram_or_the_difference_is_named() {
    let job = |text: &str| jobs(&format!("&(executable=sim){text}")).remove(0);
    assert_eq!(job("(directory=run)").script.unwrap(), "cd\ncd -- run\nexec ./sim\n");
    assert_eq!(job("(file_stage_in=(bin/sim sim))").command, ["./sim"]);
    assert_eq!(job("(max_cpu_time=600)").time.unwrap(), "600m");
    assert_eq!(job("(library_path=/a)(environment=(LD_LIBRARY_PATH /b))").environment["LD_LIBRARY_PATH"], "/a:/b");
    assert!(write(&[job("(count=4)")], Format::Rsl).unwrap().0.contains("(count = 4)"));
    for (text, expected) in [
        ("(dry_run=no)(stdout=$(GLOBUSRUN_GASS_URL)/dev/stdout)", None),
        ("(stdout=$(GLOBUSRUN_GASS_URL)/home/me/out)", Some(("its stdout to file:///home/me/out", true))),
        ("(host_count=4)(count=32)(job_type=single)", Some(("several hosts", false))),
        ("(file_stage_out=($(HOME)/o gsiftp://x/o))", Some(("staging $(HOME)/o out", false))),
    ] {
        let loss = read(format!("&(executable=sim){text}").into()).unwrap().1.pop();
        assert_eq!(loss.as_ref().map(|it| it.is_harmless), expected.map(|it| it.1), "{text}");
        loss.zip(expected).inspect(|(loss, (words, _))| assert!(loss.what.contains(words), "{}", loss.what));
    }
}

#[test]
fn what_has_no_equivalent_is_named_and_what_is_wrong_has_its_line() {
    let text =
        "&(executable=a)(Queue=long)(job_type=mpi)(colour=red)(count>2)(|(a=1)(a=2))(arguments=$(GLOBUS_LOCATION))";
    let losses = Vec::from_iter(read(text.into()).unwrap().1.into_iter().map(|loss| (loss.what, loss.is_harmless)));
    let named =
        ["`count >`", "`|` within a job", "the variable $(GLOBUS_LOCATION)", "`job_type = mpi`", "`colour`", "`Queue`"];
    assert_eq!(losses, named.map(|what| (what.to_owned(), what == "`Queue`")));
    for (text, words) in [
        ("&(executable=a)\n(arguments=*.txt)", "line 2: expected a value"),
        ("&(executable=a) * (count=2)", "expected the end"),
        ("&(executable='a)", "a quote that ends"),
        ("&(count=2)", "no `executable`"),
        ("&(executable=a)(count=many)", "`count` takes a whole number"),
        ("&(executable=a)(count=0)", "`count` must be at least 1"),
        ("+(&(executable=a)(label=a))(&(executable=b)(label=a))", "two jobs are named a"),
        ("<job><Environment><Name>A</Name></Environment></job>", "<Environment> needs <name> and <value>"),
        ("[job]\ncommand = ['x']", "write `[job.NAME]`"),
        ("# nothing", "describes no job"),
        ("(executable=a)(count=2)", "expected `&` before a job"),
        ("command = 'echo hi'", "a line for a shell is a `script`"),
        ("[job.a]\nscript = 'x'\nmemory = 4096", "`memory = 4096` has no unit"),
        ("script = 'x'\ntime = 60", "`time = 60` has no unit"),
        ("script = 'x'\narray = 5", "may be a count or an index"),
        ("script = 'x'\nstart = 8", "`start` is a time"),
        ("<multiJob/>", "describes no job"),
        ("<jobs/>", "neither `job` nor `multiJob`"),
        ("group = 'juno'\nCommand = ['true']", "line 2"),
    ] {
        assert!(error(text).contains(words), "{}", error(text));
    }
}

#[test]
fn nesting_expansion_and_entities_are_refused() {
    let doubling = String::from_iter((0..60).map(|n| format!("(A{} $(A{n})$(A{n}))", n + 1)));
    assert!(error(&format!("&(rsl_substitution=(A0 x){doubling})(executable=$(A60))")).contains("more than 16 MiB"));
    for deep in ["&(".repeat(1 << 20), format!("&(a={}", "(".repeat(1 << 20)), format!("&(a={}", "$(".repeat(1 << 20))]
    {
        assert!(error(&deep).contains("at most 32 levels"));
    }
    assert!(error(&"<job>".repeat(1 << 20)).contains("too many or too deeply nested"));
    assert!(error("<!DOCTYPE job [<!ENTITY a 'b'>]><job><executable>&a;</executable></job>").contains("DTD"));
}

proptest! {
    #![proptest_config(crate::seeded(2048))]

    #[test]
    fn rsl_that_is_read_is_written_as_the_same(text in r#"[&|+]?(\([a-c] ?(=|!=|<) ?([a-c/+ #"'^]|\$\([ab]\)|\(a b\)|\(\*|\*\)){1,6}\)|[()&$]|\PC){1,4}"#) {
        _ = read(text.clone().into());
        if let Ok(request) = rsl::parse(&text) {
            prop_assert_eq!(rsl::parse(&request.to_string()).unwrap(), request);
        }
    }

    #[test]
    fn a_damaged_file_is_read_or_refused(sample in 0..3_usize, at in 0..900_usize, cut in 0..12_usize, put in "[()<>/&$#\"' a]{0,3}") {
        let text = [OWN, RSL, XML][sample];
        let at = at % text.len();
        if let Ok((jobs, _)) = read(format!("{}{put}{}", &text[..at], &text[(at + cut).min(text.len())..]).into()) {
            prop_assert!(write(&jobs, Format::Toml).is_ok());
        }
    }

    #[test]
    fn any_arguments_outlast_each_format(arguments in prop::collection::vec("([ \n\t\"'<&$()#^]|\\PC){0,6}", 0..4)) {
        let job = [NewJob { command: [vec!["a".into()], arguments].concat(), ..NewJob::default() }];
        for format in [Format::Rsl, Format::Xml, Format::Toml] {
            prop_assert_eq!(&jobs(&write(&job, format).unwrap().0), &job);
        }
    }
}
