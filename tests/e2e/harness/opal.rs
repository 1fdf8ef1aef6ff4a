//! A stand-in for an Opal 2.5 service with the fork job manager, with its wrong figure for free CPUs.

use std::{
    os::unix::process::{CommandExt, ExitStatusExt},
    sync::Arc,
};

use axum::http::{HeaderMap, StatusCode};
use base64::{Engine, prelude::BASE64_STANDARD};

use super::*;

pub const REFUSAL: &str = "<Envelope><Body><Fault><faultstring/><detail><message>over your quota</message></detail></Fault></Body></Envelope>";

struct Service {
    program: &'static str,
    cpus: usize,
    user: nix::unistd::User,
    directory: PathBuf,
    /// Each with whether it has been destroyed. A job's id is its place.
    jobs: Mutex<Vec<(Child, bool)>>,
}

/// It lasts as long as the runtime.
pub fn start(world: &World, program: &'static str, cpus: usize) -> (tokio::runtime::Runtime, String) {
    let ((runtime, listener, port), user) =
        (proxy::listen(), nix::unistd::User::from_name(&world.account()).unwrap().unwrap());
    let service = Arc::new(Service {
        program,
        cpus,
        user,
        directory: world.path(&format!("opal-{port}")),
        jobs: Mutex::default(),
    });
    let answer = async move |headers: HeaderMap, body: String| {
        let operation = headers["soapaction"]
            .to_str()
            .unwrap()
            .trim_matches('"')
            .strip_prefix("http://nbcr.sdsc.edu/opal/")
            .unwrap();
        let document = roxmltree::Document::parse(&body).unwrap();
        let input = document
            .descendants()
            .find(|it| it.has_tag_name(("http://nbcr.sdsc.edu/opal/types", &*format!("{operation}Input"))));
        let output = service.answer(operation, input.unwrap());
        (
            StatusCode::OK,
            format!(
                "<s:Envelope xmlns:s='soap'><s:Body><{operation}Output>{output}</{operation}Output></s:Body></s:Envelope>"
            ),
        )
    };
    runtime.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    (runtime, format!("http://127.0.0.1:{port}"))
}

fn field<'d>(node: roxmltree::Node<'d, 'd>, name: &str) -> &'d str {
    node.children().find(|it| it.tag_name() == name.into()).unwrap().text().unwrap_or_default()
}

impl Service {
    fn answer(&self, operation: &str, input: roxmltree::Node<'_, '_>) -> String {
        let (mut jobs, id) = (self.jobs.lock().unwrap(), input.text().unwrap_or_default());
        match operation {
            "launchJob" => {
                let directory = self.directory.join(jobs.len().to_string());
                fs::create_dir_all(&directory).unwrap();
                nix::unistd::chown(&directory, Some(self.user.uid), None).unwrap();
                for file in input.children().filter(|it| it.has_tag_name("inputFile")) {
                    fs::write(
                        directory.join(field(file, "name")),
                        BASE64_STANDARD.decode(field(file, "contents")).unwrap(),
                    )
                    .unwrap();
                }
                let [stdout, stderr] =
                    ["stdout.txt", "stderr.txt"].map(|name| fs::File::create(directory.join(name)).unwrap());
                let mut command = Command::new(self.program);
                command
                    .args(field(input, "argList").split_whitespace())
                    .current_dir(directory)
                    .stdout(stdout)
                    .stderr(stderr);
                command.env_clear().env("HOME", &self.user.dir).uid(self.user.uid.as_raw()).process_group(0);
                jobs.push((command.spawn().unwrap(), false));
                format!("<jobID>{}</jobID><status><code>1</code></status>", jobs.len() - 1)
            }
            "queryStatus" | "destroy" => {
                let (child, is_destroyed) = &mut jobs[id.parse::<usize>().unwrap()];
                if operation == "destroy" {
                    nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id() as i32), nix::sys::signal::SIGTERM)
                        .ok();
                    *is_destroyed = true;
                }
                let (code, message) =
                    match child.try_wait().unwrap().map(|it| it.code().unwrap_or_else(|| 128 + it.signal().unwrap())) {
                        _ if *is_destroyed => (4, "Process destroyed on user request".into()),
                        None => (2, String::new()),
                        Some(0) => (8, String::new()),
                        Some(code) => (4, format!("Execution failed - process exited with value {code}")),
                    };
                format!("<code>{code}</code><message>{message}</message>")
            }
            "getOutputs" => {
                let paths = succeed(
                    Command::new("find").arg(self.directory.join(id)).args(["-type", "f", "-printf", "%P\n"]),
                    "",
                );
                let files = paths.lines().map(|path| (path, format!("http://opal/{id}/{path}")));
                maud::html! { @for (name, url) in files { outputFile { name { (name) } url { (url) } } } }.into_string()
            }
            "getOutputAsBase64ByName" => BASE64_STANDARD
                .encode(fs::read(self.directory.join(field(input, "jobID")).join(field(input, "fileName"))).unwrap()),
            "getSystemInfo" => {
                let (running, all) = (
                    jobs.iter_mut().filter_map(|(child, _)| child.try_wait().unwrap().is_none().then_some(())).count(),
                    self.cpus,
                );
                format!(
                    "<hardLimit>3600</hardLimit><numCpuTotal>{all}</numCpuTotal><numCpuFree>{all}</numCpuFree><numJobsRunning>{running}</numJobsRunning>"
                )
            }
            other => panic!("{other}"),
        }
    }
}
