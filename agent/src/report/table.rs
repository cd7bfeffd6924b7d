//! Tables that fit the terminal.

use textwrap::core::display_width;

use super::terminal::{Style, printable};

const GAP: usize = 3;
/// A cell is not cut to less than this.
const MIN_WIDTH: usize = 12;

pub struct Table {
    head: String,
    /// 0 for a column that is left out.
    widths: Vec<usize>,
}

impl Table {
    /// A row as one string, which takes little memory.
    pub fn pack(cells: &[impl AsRef<str>]) -> String {
        let shown = |cell: &str| if cell.is_empty() { "-".to_owned() } else { printable(cell) };
        Vec::from_iter(cells.iter().map(|cell| shown(cell.as_ref()))).join("\t")
    }

    /// On a narrow terminal the `optional` columns are left out in their order, and then the widest are cut.
    pub fn fitting<'a>(
        columns: &[&str],
        rows: impl Iterator<Item = &'a str>,
        optional: &[&str],
        style: Style,
    ) -> Self {
        let mut widths = Vec::from_iter(columns.iter().map(|name| name.len()));
        for row in rows {
            widths
                .iter_mut()
                .zip(row.split('\t'))
                .for_each(|(width, cell)| *width = display_width(cell).max(*width));
        }
        let is_too_wide = |widths: &[usize]| {
            style.columns.is_some_and(|most| {
                widths.iter().filter(|width| **width > 0).map(|width| width + GAP).sum::<usize>()
                    > most + GAP
            })
        };
        for at in
            optional.iter().filter_map(|name| columns.iter().position(|column| column == name))
        {
            if is_too_wide(&widths) {
                widths[at] = 0;
            }
        }
        while is_too_wide(&widths)
            && let Some(widest) = widths.iter_mut().max().filter(|width| **width > MIN_WIDTH)
        {
            *widest -= 1;
        }
        Self { head: Self::pack(columns), widths }
    }

    pub fn head(&self) -> String {
        self.line(&self.head)
    }

    /// Names differ at their ends, so a cut is in the middle.
    pub fn line(&self, row: &str) -> String {
        let mut line = String::new();
        for (cell, width) in row.split('\t').zip(&self.widths).filter(|(_, width)| **width > 0) {
            let mut letters = Vec::from_iter(cell.chars());
            if letters.len() > *width {
                letters.splice(width / 2..letters.len() - (width - 1) / 2, ['…']);
            }
            let cell = String::from_iter(letters);
            line += &cell;
            line += &" ".repeat((width + GAP).saturating_sub(display_width(&cell)));
        }
        format!("{}\n", line.trim_end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_terminal_loses_an_optional_column_and_then_the_middle_of_a_name() {
        let row = Table::pack(&["a-very-long-name-of-a-pod-0", "", "ab\tcd"]);
        let line = |columns| {
            Table::fitting(
                &["NAME", "NODE", "ID"],
                [&*row].into_iter(),
                &["ID"],
                Style { columns, colour: false },
            )
            .line(&row)
        };
        assert_eq!(line(None), "a-very-long-name-of-a-pod-0   -      ab cd\n");
        assert_eq!(line(Some(34)), "a-very-long-name-of-a-pod-0   -\n");
        assert_eq!(line(Some(20)), "a-very…-pod-0   -\n");
    }
}
