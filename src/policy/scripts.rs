//! Policy scripts in Rhai. They can do no I/O, and take a bounded number of steps.

use std::{cell::Cell, fmt, io::ErrorKind, path::Path, sync::LazyLock};

use anyhow::{Context, Result, anyhow, ensure};
use rhai::{AST, CallFnOptions, Dynamic, Engine, EvalAltResult, Scope};

use super::{Policy, error::suggest};

const STEPS_PER_CALL: u64 = 10_000;
/// For one function of one script, which is about half a second.
const STEPS_PER_PASS: u64 = 10_000_000;
/// Making a call's arguments takes as long as so many steps.
const STEPS_TO_CALL: u64 = 30;
const MOST_SCRIPTS: usize = 16;

thread_local!(static STEPS: Cell<u64> = const { Cell::new(0) });

static ENGINE: LazyLock<Engine> = LazyLock::new(|| {
    let mut engine = Engine::new();
    engine.set_max_operations(STEPS_PER_CALL).set_max_call_levels(16).set_max_expr_depths(64, 64);
    engine.set_max_string_size(4096).set_max_array_size(1024).set_max_map_size(1024);
    engine.set_strict_variables(true).set_fail_on_invalid_map_property(true).disable_symbol("eval");
    // Curried values count towards no limit on size.
    engine.disable_symbol("curry");
    engine.on_print(|_| {}).on_debug(|_, _, _| {}).on_progress(|_| {
        STEPS.set(STEPS.get() + 1);
        None
    });
    // Rhai's own would block past the limit on steps.
    let refuse = || Err::<(), Box<EvalAltResult>>("a policy script cannot sleep".into());
    engine.register_fn("sleep", move |_: i64| refuse()).register_fn("sleep", move |_: f64| refuse());
    engine
});

/// A function that a script may define, with its parameters.
#[derive(Clone, Copy)]
pub struct Hook(&'static str, &'static [&'static str]);

impl Hook {
    pub const ALLOW: Self = Self("allow", &["request", "offer", "time"]);
    pub const SCORE: Self = Self("score", &["request", "offer", "time"]);
    pub const ORDER: Self = Self("order", &["request", "time"]);
    pub const VICTIM: Self = Self("victim", &["worker", "time"]);
    const ALL: [Self; 4] = [Self::ALLOW, Self::SCORE, Self::ORDER, Self::VICTIM];
}

#[derive(Clone)]
pub struct Script {
    pub name: String,
    text: String,
    code: AST,
}

impl PartialEq for Script {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.text) == (&other.name, &other.text)
    }
}

impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// Each `*.rhai` in a directory, by name.
pub fn load(directory: &Path, is_stated: bool) -> Result<Vec<Script>> {
    let entries = match std::fs::read_dir(directory) {
        Err(error) if error.kind() == ErrorKind::NotFound && !is_stated => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot read the policy scripts in {}", directory.display()))?,
    };
    let mut names = entries.map(|entry| Ok(entry?.file_name().display().to_string())).collect::<Result<Vec<_>>>()?;
    names.retain(|name| name.to_lowercase().ends_with(".rhai") && !name.starts_with('.'));
    names.sort();
    ensure!(names.len() <= MOST_SCRIPTS, "{} has more than {MOST_SCRIPTS} scripts", directory.display());
    names.into_iter().map(|name| Script::new(&name, &Policy::read(&directory.join(&name))?)).collect()
}

impl Script {
    pub fn new(name: &str, text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let code =
            ENGINE.compile(text).map_err(|error| anyhow!("{name}:{}: {}", error.1.line().unwrap_or(1), error.0))?;
        let script = Self { name: name.into(), text: text.into(), code };
        for function in script.code.iter_functions() {
            let Some(Hook(_, parameters)) = Hook::ALL.into_iter().find(|hook| hook.0 == function.name) else {
                continue;
            };
            let (called, wanted) = (function.name, parameters.join(", "));
            ensure!(function.params.len() == parameters.len(), "{name}: write it as `fn {called}({wanted})`");
        }
        let first = script.code.iter_functions().next().map_or("", |function| function.name);
        let choices = suggest(first, Hook::ALL.into_iter().map(|hook| hook.0));
        ensure!(Hook::ALL.into_iter().any(|hook| script.has(hook)), "{name} has no function that is called; {choices}");
        Ok(script)
    }

    pub fn has(&self, hook: Hook) -> bool {
        self.code.iter_functions().any(|function| function.name == hook.0)
    }

    /// Rhai gives no line for a limit that is passed, and then the function's own stands in.
    fn failure(&self, function: &str, line: Option<usize>, what: impl fmt::Display) -> String {
        let is_head =
            |line: &str| line.split(['(', ' ', '\t']).filter(|it| !it.is_empty()).take(2).eq(["fn", function]);
        let line = line.or_else(|| Some(self.text.lines().position(is_head)? + 1)).unwrap_or(1);
        format!("{}:{line}: in `{function}`: {:.200}", self.name, what.to_string())
    }

    /// The answer to each call, with true as 1, or the first failure.
    pub fn ask(&self, Hook(function, _): Hook, calls: impl Iterator<Item = Vec<Dynamic>>) -> Result<Vec<f64>, String> {
        STEPS.set(0);
        let answer = |arguments| {
            if STEPS.replace(STEPS.get() + STEPS_TO_CALL) > STEPS_PER_PASS {
                return Err(self.failure(function, None, "it takes more steps than one pass has"));
            }
            let options = CallFnOptions::new().eval_ast(false);
            let value: Dynamic = ENGINE
                .call_fn_with_options(options, &mut Scope::new(), &self.code, function, arguments)
                .map_err(|error| {
                    let (error, text) = (error.unwrap_inner(), error.unwrap_inner().to_string());
                    self.failure(function, error.position().line(), text.split(" (line ").next().unwrap_or_default())
                })?;
            let (number, wanted) = match function == Hook::ALLOW.0 {
                true => (value.as_bool().map(f64::from), "true or false"),
                false => (value.as_float().or(value.as_int().map(|number| number as f64)), "a finite number"),
            };
            let number = number.ok().filter(|number| number.is_finite());
            number.ok_or_else(|| self.failure(function, None, format_args!("it gave {value:?}, and not {wanted}")))
        };
        calls.map(answer).collect()
    }
}
