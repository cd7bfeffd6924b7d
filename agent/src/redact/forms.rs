//! Secrets that can be told by their form, with no knowledge of their value.

use std::ops::Range;

use super::keys;

type Spans = Vec<Range<usize>>;

pub fn in_prose(text: &str) -> Spans {
    find(text, |c| c.is_whitespace() || ",;&".contains(c))
}

/// In a shell command spaces end a value; in a list of options only commas do.
pub fn in_field(text: &str) -> Spans {
    let is_command = text.split_once(' ').is_some_and(|(first, _)| !first.contains('='));
    if is_command { in_prose(text) } else { find(text, |c| c == ',') }
}

/// Drivers join an id's parts with colons, so only `=` and URLs mark a secret in one.
pub fn in_identifier(text: &str) -> Spans {
    let mut spans = Spans::new();
    assignments(text, &['='], |c| ",;&#".contains(c), &mut spans);
    url_credentials(text, &mut spans);
    spans
}

fn find(text: &str, ends_value: fn(char) -> bool) -> Spans {
    let mut spans = Spans::new();
    assignments(text, &['=', ':'], ends_value, &mut spans);
    url_credentials(text, &mut spans);
    private_keys(text, &mut spans);
    elements(text, &mut spans);
    after_flags(text, char::is_whitespace, &mut spans);
    // A command line that is printed as a list.
    if text.contains('[') {
        after_flags(text, |c| c.is_whitespace() || r#"[]"',\"#.contains(c), &mut spans);
    }
    web_tokens(text, &mut spans);
    spans
}

fn after_flags(text: &str, is_gap: fn(char) -> bool, spans: &mut Spans) {
    let words: Vec<&str> = text.split(is_gap).filter(|word| !word.is_empty()).collect();
    let secret = secret_arguments("", &words);
    for (word, _) in words.iter().zip(secret).filter(|(_, secret)| *secret) {
        let start = word.as_ptr() as usize - text.as_ptr() as usize;
        spans.push(start..start + word.len());
    }
}

fn until(text: &str, from: usize, ends: impl Fn(char) -> bool) -> usize {
    text[from..].find(ends).map_or(text.len(), |len| from + len)
}

/// `key=value`, `key: value`, `key => value` and `"key":"value"`.
fn assignments(text: &str, separators: &[char], ends_value: fn(char) -> bool, spans: &mut Spans) {
    const LONGEST_KEY: usize = 96;
    let is_quote = |c| c == '"' || c == '\'';
    // Values within values, as in `pw=pw=…`, would take the square of the text's length.
    let mut bytes_left = text.len() * 8;
    for (at, separator) in text.match_indices(separators) {
        let before = &text[text.ceil_char_boundary(at.saturating_sub(LONGEST_KEY))..at];
        let before = before.trim_end_matches([' ', '"', '\'', '\\']);
        let rest = before.trim_end_matches(|c: char| c.is_alphanumeric() || "-_.".contains(c));
        let key = &before[rest.len()..];
        // `open /etc/secret: no such file` assigns nothing.
        if key.is_empty() || (separator == ":" && rest.ends_with('/')) {
            continue;
        }
        let key = named_before(rest).filter(|_| key.eq_ignore_ascii_case("value")).unwrap_or(key);
        let is_user = ["user", "username"].contains(&key.trim_start_matches('-'));
        if !is_user && !keys::is_sensitive(key) {
            continue;
        }
        let after = at + if text[at..].starts_with("=> ") { 2 } else { 1 };
        let start = until(text, after, |c| c != ' ' && c != '\\');
        let is_header = key.to_ascii_lowercase().ends_with("authorization");
        let value = match text[start..].chars().next() {
            Some(quote) if is_quote(quote) => start + 1..closing_quote(text, start, quote),
            // The credential follows the name of its scheme.
            Some('A'..='Z') if is_header => {
                let scheme_end = until(text, start, ends_value);
                start..until(text, until(text, scheme_end, |c| c != ' '), ends_value)
            }
            _ if separator == ":" && start == after && is_in_go_value(text, at) => {
                start..end_of_go_field(text, start)
            }
            _ => start..with_doubled_commas(text, start, ends_value),
        };
        let Some(left) = bytes_left.checked_sub(value.len()) else {
            return spans.push(start..text.len());
        };
        bytes_left = left;
        if is_user {
            spans.extend(text[value.clone()].find('%').map(|at| value.start + at + 1..value.end));
        } else if keys::is_secret(key, &text[value.clone()]) {
            spans.push(value);
        }
    }
}

/// Whether the colon at `at` is within `map[key:value]` or `{Key:value}`, as Go prints them.
fn is_in_go_value(text: &str, at: usize) -> bool {
    const LONGEST: usize = 2048;
    let before = &text[text.ceil_char_boundary(at.saturating_sub(LONGEST))..at];
    if before.ends_with(['"', '\'']) {
        return false;
    }
    let mut closed = 0;
    for (bracket, mark) in before.rmatch_indices(['[', ']', '{', '}']) {
        match mark {
            "]" | "}" => closed += 1,
            _ if closed > 0 => closed -= 1,
            _ => return mark == "{" || before[..bracket].ends_with("map"),
        }
    }
    false
}

/// Go quotes no value there, so one goes on to the next key or to the closing bracket.
fn end_of_go_field(text: &str, start: usize) -> usize {
    let is_in_key = |c: char| c.is_alphanumeric() || "-_./".contains(c);
    let mut depth = 0;
    for (offset, mark) in text[start..].match_indices(['[', ']', '{', '}', ' ', '\n']) {
        let after = &text[start + offset + 1..];
        match mark {
            "[" | "{" => depth += 1,
            "]" | "}" if depth > 0 => depth -= 1,
            // A bracket in the middle of a word is the secret's.
            "]" | "}" if after.chars().next().is_none_or(|c| " \n]}\",:".contains(c)) => {
                return start + offset;
            }
            " " if depth == 0 && after.trim_start_matches(is_in_key).starts_with(':') => {
                return start + offset;
            }
            "\n" => return start + offset,
            _ => {}
        }
    }
    text.len()
}

/// The name in a pair such as `{"name": "password", "value": …}`, from the text before `value`.
fn named_before(text: &str) -> Option<&str> {
    let is_gap = |c: char| !c.is_alphanumeric() && !"-_.".contains(c);
    let mut words = text.rsplit(is_gap).filter(|word| !word.is_empty());
    let (name, label) = (words.next()?, words.next()?);
    ["name", "key"].iter().any(|own| label.eq_ignore_ascii_case(own)).then_some(name)
}

fn closing_quote(text: &str, opening: usize, quote: char) -> usize {
    let is_escaped = |at: usize| text[..at].ends_with('\\');
    let mut quotes = text[opening + 1..].match_indices(quote).map(|(at, _)| opening + 1 + at);
    quotes.find(|at| is_escaped(opening) || !is_escaped(*at)).unwrap_or(text.len())
}

/// CIFS writes a comma in a password as two.
fn with_doubled_commas(text: &str, start: usize, ends_value: fn(char) -> bool) -> usize {
    let mut end = until(text, start, ends_value);
    while text[end..].starts_with(",,") {
        end = until(text, end + 2, ends_value);
    }
    end
}

/// `scheme://user:password@host`, `//user%password@host` and `user:password@tcp(host)`.
fn url_credentials(text: &str, spans: &mut Spans) {
    for word in text.split_whitespace().filter(|own| own.contains('@')) {
        let offset = word.as_ptr() as usize - text.as_ptr() as usize;
        let starts: Vec<usize> = word.match_indices("//").map(|(at, _)| at + 2).take(8).collect();
        // Without a scheme, such as in a database's address, the user's name follows any key.
        let bare = starts
            .is_empty()
            .then(|| word[..until(word, 0, |c| c == ':')].rfind('=').map_or(0, |at| at + 1));
        for start in starts.into_iter().chain(bare) {
            let Some(rest) = word[start..].rfind('@').map(|end| &word[start..start + end]) else {
                continue;
            };
            let host = &rest[..until(rest, 0, |c| c == '/')];
            // A key in base64 has slashes. What follows a port or an NFS server's colon is a path.
            let password = host.find([':', '%']).map(|at| at + 1).filter(|at| {
                host.len() == rest.len()
                    || (!host[*at..].bytes().all(|own| own.is_ascii_digit()) && !host.contains('@'))
                    || (bare.is_none() && *at == host.len())
            });
            let span = match password {
                Some(at) => Some(at..rest.len()),
                None if bare.is_some() => None,
                None if host.len() == rest.len() => Some(0..rest.len()),
                None => host
                    .rfind('@')
                    .map(|end| host[..end].find([':', '%']).map_or(0, |at| at + 1)..end),
            };
            spans.extend(span.map(|own| offset + start + own.start..offset + start + own.end));
        }
    }
}

/// `<password>value</password>`.
fn elements(text: &str, spans: &mut Spans) {
    let mut start = 0;
    for piece in text.split('<') {
        if let Some((name, value)) =
            piece.split_once('>').filter(|(name, _)| name.len() <= 64 && !name.contains([' ', '/']))
            && text[start + piece.len()..].starts_with("</")
            && keys::is_secret(name, value)
        {
            spans.push(start + name.len() + 1..start + piece.len());
        }
        start += piece.len() + 1;
    }
}

fn private_keys(text: &str, spans: &mut Spans) {
    const MARK: &str = "PRIVATE KEY-----";
    let mut marks = text.match_indices(MARK).map(|(at, _)| at + MARK.len());
    while let Some(start) = marks.next() {
        spans.push(start..marks.next().unwrap_or(text.len()));
    }
}

/// A JSON web token starts with `{"` in base64.
fn web_tokens(text: &str, spans: &mut Spans) {
    let mut end = 0;
    for (start, _) in text.match_indices("eyJ") {
        if start >= end {
            end = until(text, start, |c| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
            if text[start..end].matches('.').count() >= 2 {
                spans.push(start..end);
            }
        }
    }
}

/// Which words are secret because of the words before them.
pub fn secret_arguments(program: &str, words: &[&str]) -> Vec<bool> {
    let short_flags: &[&str] = match program {
        "sshpass" => &["-p"],
        "nvme" => &["-S", "-C"],
        "curl" => &["-u", "--user"],
        "redis-cli" => &["-a"],
        _ => &[],
    };
    let is_secret = |index: usize| {
        let before = |distance| index.checked_sub(distance).map_or("", |index| words[index]);
        let (flag, word) = (before(1), words[index]);
        let long_flag = flag.starts_with('-') && !flag.contains('=') && flag.len() > 3;
        (long_flag && !word.starts_with("--") && keys::is_secret(flag, word))
            || short_flags.contains(&flag)
            || flag == "Bearer"
            || (flag == "Basic" && before(2).ends_with(':'))
            || (["-U", "--user"].contains(&flag) && word.contains('%'))
            || (["-u", "--user"].contains(&flag) && word.contains(':') && !word.starts_with("iqn."))
            // iscsiadm -n node.session.auth.password -v VALUE
            || (["-v", "--value"].contains(&flag) && keys::is_sensitive(before(2)))
    };
    (0..words.len()).map(is_secret).collect()
}
