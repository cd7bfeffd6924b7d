//! Shows of a command line, and of a list of mount options, only what is known to be safe.
//!
//! A plugin can pass secrets that no request has carried, in any form. So a word is withheld unless
//! the tool's entry vouches for it, or it is an option's name, a device or a name from a request.

use mountscope_core::evidence::tools::{FileNames, Role, Safe, Tool};
use mountscope_core::input::orchestrator;
use mountscope_core::paths;
use mountscope_core::words::{self, REDACTED, Text, clip};

use super::{MAX_ARGUMENT_BYTES, Redactor, forms, is_known_name, keys};

const MAX_ARGUMENTS: usize = 64;
const MAX_WRAPPERS: usize = 8;
const MAX_WITHHELD: usize = 64;
const SHELLS: [&str; 4] = ["sh", "bash", "dash", "ash"];
/// Mount options whose values are words, besides those that say where a volume is.
const PLAIN_OPTIONS: &str = "barrier commit credentials csc_policy fs gid iocharset ip local_lock lookupcache \
    lowerdir mountproto ms_mode nfsvers prefixpath recover_session secretfile unc upperdir user username \
    workdir xprtsec";

/// What was left out of a command line. The program may repeat it in its output.
#[derive(Default)]
pub struct Withheld(Vec<String>);

impl Withheld {
    fn add(&mut self, value: &str) {
        let pieces = value.split(|c: char| c.is_whitespace() || ",:;=@\"'".contains(c));
        // Hosts, paths and single words are what its errors are made of.
        let is_telling = |own: &&str| {
            keys::is_opaque(own)
                || (own.len() >= 8 && own.contains(['-', '_']) && !own.contains(['/', '.', ' ']))
        };
        let room = MAX_WITHHELD.saturating_sub(self.0.len());
        self.0.extend(
            [value].into_iter().chain(pieces).filter(is_telling).take(room).map(str::to_owned),
        );
    }

    pub fn remove_from(&self, text: &str) -> String {
        let spans = self
            .0
            .iter()
            .flat_map(|own| text.match_indices(own))
            .map(|(at, own)| at..at + own.len());
        super::replace(text, spans.collect())
    }
}

fn is_name(word: &str) -> bool {
    (1..=32).contains(&word.len())
        && word.bytes().all(|own| own.is_ascii_lowercase() || b"-_.".contains(&own))
}

/// The start of a word that names an option or a variable, and the rest of it.
fn split_name(word: &str) -> (&str, &str) {
    let is_variable = |name: &str| {
        !name.is_empty() && name.bytes().all(|own| own.is_ascii_uppercase() || own == b'_')
    };
    let is_short =
        word.starts_with('-') && word[1..].starts_with(|c: char| c.is_ascii_alphabetic());
    word.split_at(match word.split_once('=') {
        // Base64 can end in an equals sign too.
        Some((name, value))
            if (is_name(name) || is_variable(name)) && !value.trim_matches('=').is_empty() =>
        {
            name.len() + 1
        }
        None if word.starts_with("--") && is_name(word) => word.len(),
        _ if is_short => 2,
        _ => 0,
    })
}

struct Showing<'a> {
    redactor: &'a Redactor,
    withheld: Withheld,
}

impl Showing<'_> {
    fn field(&self, word: &str) -> String {
        self.redactor.field(word.as_bytes()).to_string()
    }

    fn is_public(&self, word: &str) -> bool {
        let is_path = !word.contains(|c: char| c.is_whitespace() || ",;=&|".contains(c))
            && (paths::is_device(word)
                || orchestrator::parse(word).is_some()
                || self.redactor.request_path(word).is_some());
        word.is_empty()
            || is_path
            || is_known_name(word)
            || self.redactor.known.is_public_name(word)
    }

    /// Keeps the public names in it, by which the step is linked to its call.
    fn value(&mut self, value: &str) -> String {
        if self.is_public(value) {
            return self.field(value);
        }
        let (mut shown, mut rest) = (String::new(), value.to_owned());
        for piece in value
            .split([' ', ',', ':', '=', '@', '/'])
            .filter(|own| self.redactor.known.is_public_name(own))
            .take(2)
        {
            shown.extend([" ", &self.field(piece)]);
            rest = rest.replace(piece, " ");
        }
        self.withheld.add(&rest);
        format!("{REDACTED}{shown}")
    }

    fn unknown_word(&mut self, word: &str) -> String {
        let (name, value) = if self.is_public(word) { ("", word) } else { split_name(word) };
        self.field(name) + &self.value(value)
    }

    fn options(&mut self, list: &str) -> String {
        for span in forms::in_field(list) {
            self.withheld.add(&list[span]);
        }
        let list = self.field(list);
        let mut show = |option: &str| match option.split_once('=') {
            _ if self.redactor.known.is_public_name(option) => option.to_owned(),
            Some((key, value)) if !keys::is_opaque(key) || key.starts_with("x-") => {
                let is_number = value.len() <= 10
                    && value
                        .trim_end_matches(['k', 'm', 'g', 'K', 'M', 'G', '%'])
                        .bytes()
                        .all(|own| own.is_ascii_digit());
                let is_plain = keys::is_descriptive(key)
                    || PLAIN_OPTIONS.split_whitespace().any(|own| own == key);
                if is_number || is_plain || value == REDACTED {
                    option.to_owned()
                } else {
                    format!("{key}={}", self.value(value))
                }
            }
            None if option.len() < 12 || is_name(option) || option.contains(REDACTED) => {
                option.to_owned()
            }
            _ => self.value(option),
        };
        words::options(&list).map(&mut show).collect::<Vec<_>>().join(",")
    }

    fn arguments(&mut self, program: &str, words: &[&str], depth: usize) -> Vec<String> {
        let tool = Tool::of(program);
        if tool.role_with(&[]) == Role::Wrapper && depth < MAX_WRAPPERS {
            return self.wrapped(program, words, depth + 1);
        }
        let takes_options =
            tool.serves_fuse || matches!(tool.role_with(&[]), Role::Mount | Role::Unmount);
        let mut shown = Vec::new();
        for (at, is_secret) in forms::secret_arguments(program, words).into_iter().enumerate() {
            let (word, before) = (words[at], at.checked_sub(1).map_or("", |at| words[at]));
            let option = if word.starts_with('-') { words::option_name(word) } else { before };
            let is_safe = match tool.safe_arguments {
                Safe::All => true,
                Safe::OperandsAnd(options) => {
                    options.split(' ').any(|own| own == option)
                        || (!word.starts_with('-')
                            && (!before.starts_with('-') || before.contains('=')))
                }
                Safe::Nothing => false,
            };
            let glued = ["--options=", "-o"]
                .into_iter()
                .find_map(|own| Some((own, word.strip_prefix(own)?)));
            shown.push(match glued.filter(|_| takes_options) {
                _ if is_secret => {
                    self.withheld.add(word);
                    REDACTED.to_owned()
                }
                _ if tool.reads(word) => word.to_owned(),
                _ if takes_options && ["-o", "--options"].contains(&before) => self.options(word),
                Some((name, list)) => format!("{name}{}", self.options(list)),
                None if is_safe => self.field(word),
                None => self.unknown_word(word),
            });
        }
        if FileNames::of(program).is_some() {
            // What has been withheld in part is left as it is.
            for word in shown.iter_mut().filter(|word| !word.contains(REDACTED)) {
                *word = self.redactor.file_argument(word);
            }
        }
        shown
    }

    /// A word that may be a program's name or path, and not some option's value.
    fn is_program(word: &str) -> bool {
        let is_usual = !word.contains('/') || paths::parent(word).ends_with("bin");
        let name = paths::file_name(word);
        is_known_name(name)
            || (is_usual && is_name(name) && !name.starts_with('-') && !keys::is_opaque(name))
    }

    /// The wrapper's own arguments, then the command that it runs, by that command's entry.
    fn wrapped(&mut self, wrapper: &str, words: &[&str], depth: usize) -> Vec<String> {
        let mut shown = Vec::new();
        for (at, word) in words.iter().enumerate() {
            let before = at.checked_sub(1).map_or("", |at| words[at]);
            let is_script =
                SHELLS.contains(&wrapper) && before.starts_with('-') && before.ends_with('c');
            let follows_option = before.starts_with('-') && before != "--" && !before.contains('=');
            if is_script {
                shown.push(self.script(word, depth));
                shown.extend(words[at + 1..].iter().map(|own| self.unknown_word(own)));
                break;
            } else if Self::is_program(word)
                && (!follows_option || is_known_name(paths::file_name(word)))
            {
                shown.push(self.field(word));
                shown.extend(self.arguments(paths::file_name(word), &words[at + 1..], depth));
                break;
            }
            shown.push(if Tool::of(wrapper).reads(word) {
                (*word).to_owned()
            } else {
                self.unknown_word(word)
            });
        }
        shown
    }

    /// Only simple commands joined by operators are understood. From anything else on, nothing is vouched for.
    fn script(&mut self, script: &str, depth: usize) -> String {
        let Some(words) = shlex::split(&script.replace('\n', " ; ")) else {
            return self.value(script);
        };
        let words: Vec<&str> = words.iter().map(String::as_str).take(MAX_ARGUMENTS * 4).collect();
        let is_operator = |word: &&str| {
            ["|", "||", "&&", ";", "&", "2>&1", ">/dev/null", "2>/dev/null"].contains(word)
        };
        let simple = words
            .iter()
            .take_while(|own| {
                is_operator(own) || !own.contains([';', '|', '&', '`', '$', '<', '>', '('])
            })
            .count();
        let mut shown = Vec::new();
        for command in words[..simple].split_inclusive(is_operator) {
            let (command, operator) = command
                .split_at(command.len() - usize::from(command.last().is_some_and(is_operator)));
            shown.extend(self.wrapped("env", command, depth));
            shown.extend(operator.iter().map(|own| (*own).to_owned()));
        }
        shown.extend(
            words[simple..]
                .iter()
                .map(|own| if is_known_name(own) { (*own).to_owned() } else { self.value(own) }),
        );
        shown.dedup_by(|a, b| a == REDACTED && b == REDACTED);
        shown.join(" ")
    }
}

impl Redactor {
    /// A command line without the program's own name.
    pub fn arguments(&self, program: &str, arguments: &[&[u8]]) -> (Vec<Text>, Withheld) {
        let texts: Vec<_> = arguments
            .iter()
            .take(MAX_ARGUMENTS)
            .map(|bytes| String::from_utf8_lossy(bytes))
            .collect();
        let words: Vec<&str> = texts.iter().map(|text| &**text).collect();
        let mut showing = Showing { redactor: self, withheld: Withheld::default() };
        let shown = showing.arguments(program, &words, 0);
        (
            shown.iter().map(|own| Text::redacted(clip(own, MAX_ARGUMENT_BYTES))).collect(),
            showing.withheld,
        )
    }

    pub fn mount_options(&self, list: &[u8]) -> Text {
        let mut showing = Showing { redactor: self, withheld: Withheld::default() };
        Text::redacted(showing.options(&String::from_utf8_lossy(list)))
    }
}
