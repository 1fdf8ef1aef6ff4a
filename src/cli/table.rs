//! Aligned tables. They have colour only on a terminal.

use comfy_table::{Table, presets::NOTHING};
use console::style;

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
    let rows: Vec<_> = rows.collect();
    let hidden = rows.len().saturating_sub(most);
    let mut table = Table::new();
    table
        .load_style(NOTHING)
        .set_header(header)
        .add_rows(rows.into_iter().take(most).map(|row| row.map(|cell| plain(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    let more = if hidden > 0 { format!("\n... and {hidden} more; --json lists all") } else { String::new() };
    table.trim_fmt().split_once('\n').map(|(header, rows)| format!("{}\n{rows}{more}", style(header).bold()))
}

pub fn whole<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>, if_empty: &str) -> String {
    table(header, rows, usize::MAX).unwrap_or(if_empty.into())
}
