//! Colour, wrapping, and text that a terminal does not act on.

use anstream::adapter::strip_str;
use anstream::{AutoStream, ColorChoice};
use anstyle::AnsiColor;
use textwrap::{Options, WordSeparator, WordSplitter};

use super::json::is_unprintable;

const WIDTH: usize = 80;

pub const BOLD: anstyle::Style = anstyle::Style::new().bold();
pub const DIM: anstyle::Style = anstyle::Style::new().dimmed();
pub const BAD: anstyle::Style = AnsiColor::Red.on_default();
pub const GOOD: anstyle::Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: anstyle::Style = AnsiColor::Yellow.on_default();
pub const PLAIN: anstyle::Style = anstyle::Style::new();

#[derive(Clone, Copy, Default)]
pub struct Style {
    pub colour: bool,
    /// The terminal's, if there is one.
    pub columns: Option<usize>,
}

impl Style {
    pub fn of_stdout() -> Self {
        let colour = AutoStream::choice(&std::io::stdout()) != ColorChoice::Never;
        Self {
            colour,
            columns: terminal_size::terminal_size_of(std::io::stdout())
                .map(|(width, _)| width.0.into()),
        }
    }

    pub fn paint(self, text: &str, look: anstyle::Style) -> String {
        if self.colour { format!("{look}{text}{look:#}") } else { text.to_owned() }
    }

    /// Lines of at most 80 columns, the first after `lead` and the others indented as far. A longer word is
    /// not broken, so that a path can be copied whole.
    pub fn paragraph(self, lead: &str, text: &str, look: anstyle::Style) -> String {
        let indent = textwrap::core::display_width(lead);
        let options = Options::new(
            self.columns.map_or(WIDTH, |columns| columns.min(WIDTH)).saturating_sub(indent).max(20),
        )
        .word_splitter(WordSplitter::NoHyphenation)
        .word_separator(WordSeparator::AsciiSpace)
        .break_words(false);
        let leads = std::iter::once(lead.to_owned()).chain(std::iter::repeat(" ".repeat(indent)));
        let text = printable(text);
        textwrap::wrap(&text, options)
            .iter()
            .zip(leads)
            .map(|(line, lead)| format!("{lead}{}\n", self.paint(line, look)))
            .collect()
    }
}

/// Text from a plugin or a process, with nothing in it that a terminal acts on.
pub fn printable(text: &str) -> String {
    let shown = |c: char| match c {
        '\n' | '\r' | '\t' => " ".to_owned(),
        _ if is_unprintable(c) => c.escape_default().collect(),
        _ => c.into(),
    };
    // Word by word, so that a code which never ends cannot hide the rest.
    text.split_inclusive(' ').flat_map(strip_str).flat_map(str::chars).map(shown).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_programs_codes_are_dropped_and_hide_nothing() {
        assert_eq!(
            printable("\x1b[1;31mbad\x1b[0m option 0/8\x08\x08\x08 done"),
            "bad option 0/8 done"
        );
        assert_eq!(printable("a \x1b]0;title rest \u{202e}x"), "a rest \\u{202e}x");
    }
}
