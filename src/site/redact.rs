//! Makes text from a cloud or a guest fit to store and to show. Nova's validation errors quote the
//! user-data, and a boot script may print anything.

use std::sync::LazyLock;

use regex::Regex;

const CONSOLE_BYTES: usize = 8192;
pub const CONSOLE_LINES: usize = 60;

static SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"eyJ[\w-]{6,}[\w.-]*",
        r"(?s:-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\z))",
        r"[A-Za-z0-9+/=_-]{60,}",
        r#"(?<label>(?i:pass(?:word|wd|phrase)?|secret|token|api_?key|authorization)\w*["']?[ \t]*[:=][ \t]*)[^\n]+"#,
        r"(?<scheme>://)[^/\s:@]+:[^/\s@]+@",
    ];
    Regex::new(&patterns.join("|")).expect("it is valid")
});

pub fn redact(text: &str) -> String {
    // Control characters would act on the terminal of whoever reads this.
    let plain = text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "");
    SECRET.replace_all(&plain, "${label}${scheme}[removed]").into_owned()
}

pub fn console_tail(text: &str) -> String {
    let text = redact(text);
    let lines: Vec<_> = text.trim_end().lines().collect();
    let tail = lines[lines.len().saturating_sub(CONSOLE_LINES)..].join("\n");
    tail[tail.ceil_char_boundary(tail.len().saturating_sub(CONSOLE_BYTES))..].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_and_the_rest_stays() {
        let cases = [
            ("+ put t 600 eyJhbGciOiJI.eyJpYXQiOjE3.c2ln-_x done", "+ put t 600 [removed] done"),
            ("export OS_PASSWORD=two words\nnext", "export OS_PASSWORD=[removed]\nnext"),
            ("{\"adminPass\": \"abc\"}", "{\"adminPass\": [removed]"),
            ("fetch https://me:pw@repo/x", "fetch https://[removed]repo/x"),
            ("-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----\nok", "[removed]\nok"),
            (&format!("Value: {}. is too long", "QUJD".repeat(30)), "Value: [removed]. is too long"),
            ("\u{1b}[31mNo valid host\r\n", "[31mNo valid host\n"),
        ];
        for (text, expected) in cases {
            assert_eq!(redact(text), expected);
        }
    }

    #[test]
    fn a_console_is_cut_to_its_end() {
        let tail = console_tail(&format!("{}last", format!("{}\n", "é ".repeat(200)).repeat(500)));
        assert!(tail.len() <= CONSOLE_BYTES && tail.ends_with("last"));
    }
}
