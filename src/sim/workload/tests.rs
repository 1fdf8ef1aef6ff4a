use std::io::Write;

use proptest::prelude::*;

use super::*;

const TRACE: &str = "; UnixStartTime: 1000\n\n2 60 0 30 1 -1 -1 4 -1 524288 1 1 7 -1 1 1 -1 -1\n\
                     1 0 5 10.5 2 -1 -1 -1 -1 -1 1 1 3 -1 1 1 -1 -1\n3 70 -1 -1 0 -1 -1 1 -1 -1 5 1 3 -1 1 1 -1 -1\n";
const HISTORY: &str = r#"[{"Owner": "alice", "User": "alice@Lab", "QDate": 50, "JobCurrentStartDate": 60, "CompletionDate": 90,
    "RequestCpus": 2, "RequestMemory": "\/Expr(ImageSize)\/", "MemoryProvisioned": 200, "RemoteWallClockTime": 500.0},
    {"owner": "bob", "qdate": 10, "RemoteWallClockTime": 0.0}, {"Owner": "bob", "QDate": 10, "JobUniverse": 7, "RemoteWallClockTime": 9}]"#;

fn read(text: impl AsRef<[u8]>) -> Result<Workload> {
    Workload::read(text.as_ref())
}

fn summary(workload: &Workload) -> (Vec<(i64, f64, u64, u64)>, u64) {
    let job = |job: &Record| (job.submitted.0 / 1000, job.takes.as_secs_f64(), job.shape.cpus, job.shape.memory);
    (workload.jobs.iter().map(job).collect(), workload.skipped)
}

#[test]
fn a_trace_reads_the_same_however_it_is_saved() {
    let clean = read(TRACE).unwrap();
    assert_eq!(summary(&clean), (vec![(1000, 10.5, 2, 128), (1060, 30.0, 4, 2048)], 1));
    for text in [
        TRACE.replace('\n', "\r\n"),
        format!("\u{feff}{TRACE}"),
        TRACE.replace(' ', " \t"),
        TRACE.trim().to_lowercase(),
    ] {
        assert_eq!(read(&text).unwrap(), clean, "{text:?}");
    }
    for format in [niffler::Format::Gzip, niffler::Format::Lzma] {
        let mut packed = Vec::new();
        niffler::get_writer(Box::new(&mut packed), format, niffler::Level::One)
            .unwrap()
            .write_all(TRACE.as_bytes())
            .unwrap();
        assert_eq!(read(&packed).unwrap(), clean);
        assert!(read(&packed[..packed.len() - 20]).is_err(), "a file that is cut short is not taken for a short one");
    }
}

#[test]
fn a_history_gives_the_last_run_of_each_job_that_ran_on_a_worker() {
    assert_eq!(summary(&read(HISTORY).unwrap()), (vec![(50, 30.0, 2, 256)], 2));
    assert_eq!(read(format!("{HISTORY}\n{HISTORY}\n")).unwrap().jobs.len(), 2);
    assert_eq!(read(HISTORY.replace(": 2,", ": \"2\",")).unwrap(), read(HISTORY).unwrap());
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let cases = [
        (String::new(), "holds no jobs"),
        ("; only a header\n".into(), "no job that ran"),
        (TRACE.replace("10.5", "10,5"), "line 4: `10,5` is not a number"),
        (TRACE.replace(" 524288", ""), "line 3: it has 17 fields"),
        (TRACE.replace("2 60 0", "2 6e9 0"), "over ten years"),
        (TRACE.replace('\n', "\r"), "carriage return"),
        (" ".repeat(70_000), "longer than 64 KiB"),
        (HISTORY.replace("\"QDate\": 50,", ""), "a job has no QDate"),
        (HISTORY[..200].into(), "EOF"),
        ("[".repeat(1000), "recursion limit"),
        (format!("[{{\"Owner\": \"{}", "x".repeat(5 << 20)), "more than 4 MiB"),
    ];
    for (text, cause) in cases {
        let error = format!("{:#}", read(&text).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(crate::seeded(300))]
    #[test]
    fn a_damaged_file_is_read_or_refused(
        is_trace: bool,
        edits in prop::collection::vec((any::<prop::sample::Index>(), "-1|nan|1e308|9{1,22}|[ \n;:,.\\[\\]{}\"-]|\\PC"), 1..4),
    ) {
        let mut text = if is_trace { TRACE } else { HISTORY }.as_bytes().to_vec();
        for (place, insert) in edits {
            let at = place.index(text.len());
            text.splice(at..=at, insert.bytes());
        }
        prop_assert!(read(&text).iter().flat_map(|workload| &workload.jobs).all(|job| job.shape.cpus > 0 && job.takes <= LONGEST));
    }
}
