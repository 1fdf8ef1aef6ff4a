//! Aligned tables. They have colour only on a terminal.

use std::io::Write;

use console::style;
use tabwriter::TabWriter;

/// Text from users and clouds must not act on a terminal.
pub fn plain(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', "?")
}

/// `None` if there is no row. Past `most` rows it says how many more there are.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    most: usize,
) -> Option<String> {
    let (mut rows, mut aligned) = (rows.fuse(), TabWriter::new(Vec::new()));
    for row in std::iter::once(header.map(String::from)).chain(rows.by_ref().take(most)) {
        let cells = row.map(|cell| plain(&cell).replace('\n', " "));
        writeln!(aligned, "{}", cells.join("\t")).expect("it writes to memory");
    }
    let text = String::from_utf8_lossy_owned(aligned.into_inner().expect("it writes to memory"));
    let (text, hidden) = (Vec::from_iter(text.lines().map(str::trim_end)).join("\n"), rows.count());
    let more = if hidden > 0 { format!("\n... and {hidden} more; --json lists all") } else { String::new() };
    text.split_once('\n').map(|(header, rows)| format!("{}\n{rows}{more}", style(header).bold()))
}

pub fn whole<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>, if_empty: &str) -> String {
    table(header, rows, usize::MAX).unwrap_or(if_empty.into())
}
